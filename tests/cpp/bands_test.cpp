// A training step that is shared by rows, against the usual plan of the same graph.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "ripple.h"
#include "training/bands/band_planner.h"
#include "training/differentiate.h"

namespace recurra {
namespace {

constexpr int64_t kWidth = 24;

/// A graph from x, which is [steps, rows, kWidth], and from weights, to a loss.
class Net {
 public:
  Net(int64_t steps, int64_t rows) : steps_(steps), rows_(rows) {
    y = input({steps, rows, kWidth});
  }

  ValueId input(const Shape& shape) {
    feeds.push_back(ripple(shape, 0.3, static_cast<double>(feeds.size())));
    return graph.inputs.emplace_back(graph.add_value());
  }
  ValueId ints(const std::vector<int64_t>& values) {
    return graph.add_constant(ints_tensor(values));
  }
  void then(const char* type, std::vector<ValueId> more = {}, const Attributes& attributes = {}) {
    more.insert(more.begin(), y);
    y = graph.add_node(type, more, attributes);
  }

  void lstm() {
    then("LSTM", {input({1, 4 * kWidth, kWidth}), input({1, 4 * kWidth, kWidth})});
    then("Squeeze", {ints({1})});
  }
  /// On steps and rows as one axis, with the batch's size written into the shapes.
  void linear() {
    then("Reshape", {ints({steps_ * rows_, kWidth})});
    then("Gemm", {input({kWidth, kWidth}), input({kWidth})});
    then("Reshape", {ints({steps_, rows_, kWidth})});
  }
  /// h = tanh(change(h * w + x)), from a learned first state.
  void scan(FunctionRef<ValueId(Graph&, ValueId)> change) {
    Graph body;
    body.inputs = {body.add_value(), body.add_value(), body.add_value()};
    const ValueId product = body.add_node("MatMul", {body.inputs[0], body.inputs[2]});
    const ValueId h =
        body.add_node("Tanh", {change(body, body.add_node("Add", {product, body.inputs[1]}))});
    body.outputs = {h, h};
    const ValueId first = graph.add_node("Expand", {input({kWidth}), ints({rows_, kWidth})});
    const ValueId all = graph.add_value();
    graph.nodes.push_back({.type = "Scan",
                           .inputs = {first, std::exchange(y, all), input({kWidth, kWidth})},
                           .outputs = {kNoValue, all},
                           .attributes = {{"body", std::make_shared<const Graph>(std::move(body))},
                                          {"num_scan_inputs", int64_t{1}},
                                          {"captures", int64_t{1}}}});
  }
  void scan() {
    scan([](Graph& /*body*/, ValueId sum) { return sum; });
  }

  /// Makes the outputs the loss and the gradients of all float inputs.
  void finish() {
    then("Mul", {input({steps_, rows_, kWidth})});
    then("ReduceSum", {}, {{"keepdims", int64_t{0}}});
    graph.outputs = {y};
    Differentiation request = {.seeds = {{y}}};
    for (std::size_t index = 0; index < feeds.size(); ++index) {
      if (is_float(feeds[index].dtype())) request.wanted.push_back(graph.inputs[index]);
    }
    differentiate(graph, request, make_settings({.threads = 1}));
  }

  /// How many bands run side by side, and on how many threads in all.
  std::pair<int, int> count(int threads) const {
    const Program program(graph, make_settings({.threads = threads}));
    const std::unique_ptr<Plan> plan = plan_in_bands(program, types_of(feeds), {true});
    if (!plan) return {1, threads};
    const auto bands = static_cast<int>(
        std::ranges::max(plan->phases, {}, &std::vector<std::uint32_t>::size).size());
    return {bands, bands * plan->band_threads};
  }

  std::vector<Tensor> run(int threads) const {
    const Program program(graph, make_settings({.threads = threads}));
    Executor executor(program);
    executor.prefer([&](auto types) { return plan_in_bands(program, types, {true}); });
    return executor.run(feeds, {.random_key = 7});
  }

  void check(int threads, int bands) const {
    ASSERT_EQ(count(threads).first, bands);
    const std::vector<Tensor> alone = run(1);
    const std::vector<Tensor> shared = run(threads);
    const std::vector<Tensor> again = run(threads);
    for (std::size_t output = 0; output < alone.size(); ++output) {
      EXPECT_TRUE(same_tensor(shared[output], again[output])) << output;
      ASSERT_EQ(shared[output].shape(), alone[output].shape());
      const std::vector<double> got = to_doubles(shared[output]);
      const std::vector<double> wanted = to_doubles(alone[output]);
      // Only the order of float32 sums over some thousand terms differs.
      double largest = 0;
      for (const double x : wanted) largest = std::max(largest, std::abs(x));
      for (std::size_t i = 0; i < got.size(); ++i)
        ASSERT_NEAR(got[i], wanted[i], 1e-4 * largest) << output << " " << i;
    }
  }

  Graph graph;
  std::vector<Tensor> feeds;
  ValueId y;

 private:
  int64_t steps_;
  int64_t rows_;
};

TEST(Bands, TakeUnequalRowsThroughCellsLoopsAndProducts) {
  Net net(200, 19);
  const ValueId x = net.y;
  net.lstm();
  net.linear();
  net.scan();
  net.then("Add", {x});
  net.finish();
  net.check(2, 2);
  net.check(3, 3);
  net.check(9, 3);
}

TEST(Bands, MeetWhereRowsAreMixedOrDropped) {
  Net net(40, 9);
  net.lstm();
  net.then("Dropout");
  net.linear();
  net.then("Tanh");  // or the mean would cancel the bias, and leave its gradient only rounding
  net.then("Sub", {net.graph.add_node("ReduceMean", {net.y, net.ints({1})})});
  net.lstm();
  net.then("Softmax", {}, {{"axis", int64_t{1}}});
  net.then("Slice", {net.ints({-1}), net.ints({-100}), net.ints({1}), net.ints({-1})});
  net.lstm();
  net.finish();
  net.check(2, 2);
}

TEST(Bands, SeeTheSizeOfTheWholeBatch) {
  Net net(60, 8);
  net.lstm();
  net.then("Div", {net.graph.add_node("CastLike", {net.graph.add_node("Size", {net.y}), net.y})});
  net.linear();
  net.finish();
  net.check(2, 2);
}

TEST(Bands, LeaveALoopWholeIfItsBodyNeedsAllRows) {
  using Change = ValueId (*)(Graph&, ValueId);
  const Change changes[] = {
      [](Graph& body, ValueId x) { return body.add_node("Softmax", {x}, {{"axis", int64_t{0}}}); },
      [](Graph& body, ValueId x) { return body.add_node("Dropout", {x}); },
      [](Graph& body, ValueId x) {
        return body.add_node("Div",
                             {x, body.add_node("CastLike", {body.add_node("Size", {x}), x})});
      },
      // Half the rows would fit these shapes too, with other elements in each softmax.
      [](Graph& body, ValueId x) {
        const ValueId wide = body.add_node("Reshape", {x, body.add_constant(ints_tensor({8, -1}))});
        return body.add_node("Reshape", {body.add_node("Softmax", {wide}),
                                         body.add_constant(ints_tensor({-1, kWidth}))});
      }};
  for (const Change change : changes) {
    Net net(60, 8);
    net.lstm();
    net.scan(change);
    net.finish();
    net.check(2, 1);
  }
}

TEST(Bands, ReportAFaultAsTheUsualPlanDoes) {
  Net net(60, 8);
  net.lstm();
  const ValueId picks = net.input({});
  net.feeds.back() = Tensor::zeros(DType::kInt64, {60, 8, kWidth});
  net.then("GatherElements", {picks}, {{"axis", int64_t{2}}});
  net.finish();
  net.check(2, 2);
  net.feeds[3].data<int64_t>()[7 * kWidth] = kWidth;
  const auto message_on = [&](int threads) -> std::string {
    try {
      net.run(threads);
    } catch (const Error& error) {
      return error.what();
    }
    return "";
  };
  EXPECT_NE(message_on(1), "");
  EXPECT_EQ(message_on(2), message_on(1));
}

TEST(Bands, HaveAllThreadsAmongThem) {
  Net net(400, 256);
  net.lstm();
  net.linear();
  net.finish();
  for (int threads = 2; threads <= 128; ++threads) {
    const auto [bands, working] = net.count(threads);
    EXPECT_EQ(working, threads);
    // A large prime has no divisor that is few enough.
    EXPECT_TRUE(bands > 1 || (threads > 16 && threads % 2 != 0)) << threads;
  }
  EXPECT_GE(net.count(128).first, 16);
}

}  // namespace
}  // namespace recurra
