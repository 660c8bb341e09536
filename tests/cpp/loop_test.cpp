#include <gtest/gtest.h>

#include <memory>
#include <utility>
#include <vector>

#include "call_counts.h"
#include "plan/executor.h"

namespace recurra {
namespace {

ValueId add_input(Graph& graph) { return graph.inputs.emplace_back(graph.add_value()); }

/// Inputs: trips, x. The loop sums windows of two elements of x, and stacks the running sums.
Graph moving_sums() {
  Graph body;
  const ValueId trip = add_input(body);
  const ValueId going = add_input(body);
  const ValueId sum = add_input(body);
  const ValueId x = add_input(body);
  const ValueId start = body.add_node("Unsqueeze", {trip, body.add_constant(ints_tensor({0}))});
  const ValueId end = body.add_node("Add", {start, body.add_constant(ints_tensor({2}))});
  const ValueId next = body.add_node("Add", {sum, body.add_node("Slice", {x, start, end})});
  body.outputs = {going, next, next};

  Graph graph;
  const ValueId trips = add_input(graph);
  const ValueId zeros = graph.add_constant(Tensor::zeros(DType::kFloat32, {2}));
  graph.outputs = {graph.add_value()};
  graph.nodes.push_back({.type = "Loop",
                         .inputs = {trips, kNoValue, zeros, add_input(graph)},
                         .outputs = {kNoValue, graph.outputs[0]},
                         .attributes = {{"body", std::make_shared<const Graph>(std::move(body))},
                                        {"captures", int64_t{1}}}});
  return graph;
}

TEST(Loop, AllocatesNothingOnceWarm) {
  const Program program(moving_sums(), make_settings({.threads = 1}));
  Executor executor(program);
  const std::vector<float> x(1001, 1.0F);
  std::vector<float> sums(2000);
  int64_t trips = 0;
  const Tensor inputs[] = {Tensor::borrow({}, &trips), Tensor::borrow({std::ssize(x)}, x.data())};
  const auto run_all = [&] {
    for (const int64_t count : {0, 3, 1000}) {
      trips = count;
      CallState call;
      executor.run(inputs, [&](int, const TensorType&) -> void* { return sums.data(); }, call);
    }
  };
  run_all();
  const CallCounts before = call_counts();
  run_all();
  EXPECT_TRUE(call_counts() == before);
  EXPECT_EQ(sums.back(), 1000.0F);
}

/// Inputs: h, x and w. The loop makes h = tanh(h * w + x) for each step of x.
Graph scanned_cell() {
  Graph body;
  const ValueId h = add_input(body);
  const ValueId x = add_input(body);
  const ValueId product = body.add_node("MatMul", {h, add_input(body)});
  body.outputs = {body.add_node("Tanh", {body.add_node("Add", {product, x})})};

  Graph graph;
  for (int input = 0; input < 3; ++input) add_input(graph);
  graph.outputs = {graph.add_node("Scan", graph.inputs,
                                  {{"body", std::make_shared<const Graph>(std::move(body))},
                                   {"num_scan_inputs", int64_t{1}},
                                   {"captures", int64_t{1}}})};
  return graph;
}

TEST(Loop, ThreadsThatTakeRowsShareNoStep) {
  std::vector<Tensor> inputs;
  for (const Shape& shape : {Shape{8, 16}, Shape{2000, 8, 16}, Shape{16, 16}}) {
    const Tensor& tensor = inputs.emplace_back(DType::kFloat32, shape);
    for (int64_t i = 0; i < tensor.elements(); ++i)
      tensor.data<float>()[i] = static_cast<float>(i * 37 % 101 - 50) / 400;
  }
  const auto run = [&](int threads) {
    const Program program(scanned_cell(), make_settings({.threads = threads}));
    return to_doubles(Executor(program).run(inputs)[0]);
  };
  const std::vector<double> alone = run(1);
  for (int round = 0; round < 10; ++round) ASSERT_EQ(run(2), alone);
}

}  // namespace
}  // namespace recurra
