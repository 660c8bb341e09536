// Pools of streams through the C++ API, on several threads.

#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <random>
#include <thread>
#include <vector>

#include "recurra/recurra.h"
#include "ripple.h"
#include "session/session_impl.h"

namespace recurra {
namespace {

using Id = StreamPool::Id;

constexpr int64_t kUnits = 64;

// For one row: from x [1, 1, units] to y, through a GRU whose state is h0, and a product.
Session one_row_session(int threads) {
  Graph graph;
  for (const char* name : {"x", "h0"}) {
    Value& value = graph.values[graph.inputs.emplace_back(graph.add_value(name))];
    value.declared_dtype = DType::kFloat32;
    value.declared_shape = {{1}, {1}, {kUnits}};
  }
  const auto weight = [&](const Shape& shape) { return graph.add_constant(ripple(shape, 0.2)); };
  const Shape gates = {1, 3 * kUnits, kUnits};
  graph.add_node(
      "GRU", {graph.inputs[0], weight(gates), weight(gates), kNoValue, kNoValue, graph.inputs[1]},
      {{"hidden_size", kUnits}});
  const ValueId h = graph.nodes.back().outputs.emplace_back(graph.add_value("h"));
  graph.outputs = {graph.add_node("MatMul", {h, weight({kUnits, kUnits})}), h};
  return Session(
      std::make_shared<Session::Impl>(std::move(graph), SessionOptions{{.threads = threads}}));
}

StreamOptions carrying_h() { return {.state = {{"h", "h0"}}}; }

// Streams come, go and move, and each is held against a Stream of its own.
void serve(const Session& session, unsigned seed) {
  struct Call {
    Id id;
    Stream alone;
  };
  std::mt19937 random(seed);
  StreamPool pool = session.stream_pool(carrying_h());
  std::vector<Call> calls;
  for (int tick = 0; tick < 8; ++tick) {
    while (calls.size() < 48) calls.push_back({pool.open(), session.stream(carrying_h())});
    std::shuffle(calls.begin(), calls.end(), random);
    const auto count = static_cast<int64_t>(1 + random() % calls.size());
    std::vector<Id> ready(count);
    for (int64_t row = 0; row < count; ++row) ready[row] = calls[row].id;
    const Tensor x = ripple({count, 1, kUnits}, 1.0 + tick);
    const Tensor y = pool.step(ready, {{"x", x}})[0];
    ASSERT_EQ(y.shape(), x.shape());
    for (int64_t row = 0; row < count; ++row) {
      const Tensor frame = Tensor::borrow({1, 1, kUnits}, x.data<float>() + row * kUnits);
      const float* wanted = calls[row].alone.step({{"x", frame}})[0].data<float>();
      for (int64_t unit = 0; unit < kUnits; ++unit) {
        // Only the order of the sums differs.
        ASSERT_NEAR(y.data<float>()[row * kUnits + unit], wanted[unit], 1e-4);
      }
    }
    const Feeds saved = pool.get_state(calls[0].id);
    pool.close(std::exchange(calls[0].id, pool.open(saved)));
    pool.close(calls.back().id);
    calls.pop_back();
    ASSERT_EQ(pool.size(), calls.size());
  }
}

TEST(StreamPool, StepsEachStreamAsItWouldAlone) { serve(one_row_session(4), 0); }

TEST(StreamPool, PoolsOfOneSessionServeAThreadEach) {
  const Session session = one_row_session(2);
  std::thread other([&] { serve(session, 1); });
  serve(session, 2);
  other.join();
}

TEST(StreamPool, OutlivesItsSessionAndWritesIntoTheCallersMemory) {
  StreamPool pool = one_row_session(1).stream_pool(carrying_h());
  const std::vector<Id> first = {pool.open(), pool.open()};
  const std::vector<Id> second = {pool.open(), pool.open()};
  const std::vector<Tensor> x = {ripple({2, 1, kUnits}, 1)};
  std::vector<Tensor> y = {Tensor(DType::kFloat32, {3, 1, kUnits})};
  EXPECT_THROW(pool.step_into(first, x, y), Error);
  y[0] = Tensor(DType::kFloat32, {2, 1, kUnits});
  pool.step_into(first, x, y);
  EXPECT_TRUE(same_tensor(y[0], pool.step(second, x)[0]));
}

TEST(StreamPool, ACancelledStepChangesNoStream) {
  StreamPool pool = one_row_session(2).stream_pool(carrying_h());
  const std::vector<Id> ids = {pool.open(), pool.open()};
  const std::vector<Tensor> x = {ripple({2, 1, kUnits}, 1)};
  pool.step(ids, x);
  const Feeds before = pool.get_state(ids[0]);
  const std::atomic<bool> requested = true;
  const CancelScope scope(requested);
  EXPECT_THROW(pool.step(ids, x), Cancelled);
  EXPECT_TRUE(same_tensor(pool.get_state(ids[0]).at("h0"), before.at("h0")));
}

}  // namespace
}  // namespace recurra
