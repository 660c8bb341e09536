#include "training/split_pass.h"

#include <utility>

#include "base/error.h"
#include "ir/traversal.h"
#include "onnx/model.h"
#include "ops/training/dropout.h"
#include "session/session_impl.h"
#include "training/differentiate.h"

namespace recurra {
namespace {

/// The nodes that the first `outputs` outputs need make the forward half, and the rest stay in
/// `graph`. What crosses from one to the other follows the first's outputs, and comes before the
/// last `seeds` inputs of the second.
Graph take_forward_half(Graph& graph, int64_t outputs, int64_t seeds) {
  Graph forward = graph;
  forward.inputs.resize(graph.inputs.size() - seeds);
  forward.outputs.resize(outputs);
  remove_dead_nodes(forward);
  const std::vector<int> producers = find_producers(forward);
  std::erase_if(graph.nodes, [&](const Node& node) {
    return first_output(node) == kNoValue || producers[first_output(node)] >= 0;
  });
  graph.outputs.erase(graph.outputs.begin(), graph.outputs.begin() + outputs);

  std::vector<int> unfed_reads = count_uses(graph);
  std::vector<ValueId> crossing;
  for (const ValueId output : forward.outputs) {
    // An output may be an input, a constant or a repeat. Its place then goes unread.
    const bool is_read = producers[output] >= 0 && std::exchange(unfed_reads[output], 0) > 0;
    crossing.push_back(is_read ? output : graph.add_value());
  }
  for (ValueId value = 0; value < std::ssize(producers); ++value) {
    if (producers[value] < 0 || unfed_reads[value] == 0) continue;
    forward.outputs.push_back(value);
    crossing.push_back(value);
  }
  graph.inputs.insert(graph.inputs.end() - seeds, crossing.begin(), crossing.end());
  return forward;
}

std::vector<Tensor> run_half(Session::Impl* half, std::span<const Tensor> inputs,
                             std::uint64_t random_key) {
  if (half == nullptr || inputs.size() != half->inputs().size()) {
    fail("The pass was given ", inputs.size(), " inputs. Give one for each that it has.");
  }
  std::vector<Tensor> outputs;
  half->with_executor(
      [&](Executor& executor) { outputs = executor.run(inputs, {.random_key = random_key}); });
  return outputs;
}

}  // namespace

SplitPass::SplitPass(std::span<const std::byte> model, const std::vector<int>& wanted,
                     const std::vector<int>& seeded, const Options& options) {
  Graph graph = read_model(model, options.limits).graph;
  const SessionOptions session = {options};
  if (wanted.empty()) {
    activate_dropout(graph);
    forward_ = std::make_shared<Session::Impl>(std::move(graph), session);
    return;
  }
  Differentiation request;
  for (const int input : wanted) request.wanted.push_back(graph.inputs.at(input));
  for (const int output : seeded) {
    request.seeds.push_back(
        {graph.outputs.at(output), graph.inputs.emplace_back(graph.add_value())});
  }
  const int64_t outputs = std::ssize(graph.outputs);
  differentiate(graph, request, make_settings(options));
  Graph forward = take_forward_half(graph, outputs, std::ssize(seeded));
  forward_ = std::make_shared<Session::Impl>(std::move(forward), session, /*optimize=*/false);
  backward_ = std::make_shared<Session::Impl>(std::move(graph), session, /*optimize=*/false);
}

std::vector<Tensor> SplitPass::forward(std::span<const Tensor> inputs,
                                       std::uint64_t random_key) const {
  return run_half(forward_.get(), inputs, random_key);
}

std::vector<Tensor> SplitPass::backward(std::span<const Tensor> inputs,
                                        std::uint64_t random_key) const {
  return run_half(backward_.get(), inputs, random_key);
}

}  // namespace recurra
