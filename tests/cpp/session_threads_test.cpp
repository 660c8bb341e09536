// One Session under many callers. ThreadSanitizer runs these too.

#include <gtest/gtest.h>

#include <cmath>
#include <thread>
#include <vector>

#include "recurra/error.h"
#include "recurra/session.h"
#include "ripple.h"
#include "session/session_impl.h"

namespace recurra {
namespace {

constexpr int64_t kFeatures = 32;
constexpr int64_t kHidden = 96;

Session lstm_session(int threads) {
  Graph graph;
  const ValueId x = graph.inputs.emplace_back(graph.add_value("x"));
  graph.values[x].declared_dtype = DType::kFloat32;
  const ValueId w = graph.add_constant(ripple({2, 4 * kHidden, kFeatures}, 0.2));
  const ValueId r = graph.add_constant(ripple({2, 4 * kHidden, kHidden}, 0.1));
  const ValueId head = graph.add_constant(ripple({kHidden, 40}, 0.1));
  const ValueId states = graph.add_node(
      "LSTM", {x, w, r}, {{"hidden_size", kHidden}, {"direction", std::string("bidirectional")}});
  graph.outputs = {graph.add_node("MatMul", {states, head})};
  SessionOptions options;
  options.threads = threads;
  return Session(std::make_shared<Session::Impl>(std::move(graph), options));
}

bool is_close(const Tensor& got, const Tensor& wanted) {
  if (got.shape() != wanted.shape()) return false;
  for (int64_t index = 0; index < got.elements(); ++index) {
    if (!(std::abs(got.data<float>()[index] - wanted.data<float>()[index]) < 1e-5F)) return false;
  }
  return true;
}

// The session is cold, so the callers also race to pack its weights and to make its plans.
void expect_callers_get_a_lone_callers_answers(int threads) {
  const Session alone = lstm_session(1);
  std::vector<Feeds> feeds;
  std::vector<Tensor> answers;
  for (const Shape& shape :
       {Shape{1, 1, kFeatures}, Shape{5, 3, kFeatures}, Shape{3, 16, kFeatures}}) {
    feeds.push_back({{"x", ripple(shape, 1)}});
    answers.push_back(alone.run(feeds.back())[0]);
  }
  const Feeds too_wide = {{"x", ripple({2, 2, kFeatures + 1}, 1)}};

  const Session shared = lstm_session(threads);
  std::vector<std::jthread> callers;
  for (std::size_t caller = 0; caller < 4; ++caller) {
    callers.emplace_back([&, caller] {
      for (std::size_t call = 0; call < feeds.size(); ++call) {
        const std::size_t which = (caller + call) % feeds.size();
        EXPECT_TRUE(is_close(shared.run(feeds[which])[0], answers[which]));
        EXPECT_THROW(shared.run(too_wide), Error);
      }
    });
  }
}

TEST(SessionThreads, CallersShareOneSession) { expect_callers_get_a_lone_callers_answers(1); }

TEST(SessionThreads, CallersShareThePoolToo) { expect_callers_get_a_lone_callers_answers(3); }

}  // namespace
}  // namespace recurra
