#include "training/differentiate.h"

#include <algorithm>
#include <utility>

#include "ir/traversal.h"
#include "ops/table.h"
#include "ops/training/dropout.h"
#include "passes/recompute.h"
#include "plan/prepare.h"

namespace recurra {
namespace {

// The positions of the Identity nodes that make these values.
std::vector<int> find_detaching_nodes(const Graph& graph, std::span<const ValueId> detached) {
  const std::vector<int> producers = find_producers(graph);
  std::vector<int> nodes;
  for (const ValueId value : detached) {
    const int producer = producers[value];
    if (producer >= 0 && graph.nodes[producer].is("Identity")) nodes.push_back(producer);
  }
  std::ranges::sort(nodes);
  nodes.erase(std::unique(nodes.begin(), nodes.end()), nodes.end());
  return nodes;
}

// Whether the request names a value that `prepare` might merge with another, fold or bypass.
bool names_inner_values(const Graph& graph, const Differentiation& request) {
  std::vector<bool> is_input(graph.values.size());
  for (const ValueId input : graph.inputs) is_input[input] = true;
  return !request.detached.empty() || !request.recomputation.marked.empty() ||
         !std::ranges::all_of(request.wanted, [&](ValueId value) { return is_input[value]; });
}

void append_backward_pass(Graph& graph, const Differentiation& request) {
  // While gradients are found, a detached node reads a value that leads nowhere.
  std::vector<std::pair<int, ValueId>> cuts;
  for (const int node : find_detaching_nodes(graph, request.detached)) {
    const ValueId nowhere = graph.add_value();
    cuts.emplace_back(node, std::exchange(graph.nodes[node].inputs.at(0), nowhere));
  }
  for (const ValueId gradient : append_gradients(graph, request.seeds, request.wanted)) {
    graph.outputs.push_back(gradient);
  }
  for (const auto& [node, input] : cuts) graph.nodes[node].inputs[0] = input;
}

}  // namespace

void differentiate(Graph& graph, const Differentiation& request, const Settings& settings) {
  if (request.dropout) activate_dropout(graph);
  // The forward graph is prepared on its own if it can be, as the passes see more in it then.
  const bool prepares_last = names_inner_values(graph, request);
  if (request.optimize && !prepares_last) {
    const std::size_t outputs = graph.outputs.size();
    for (const Seed& seed : request.seeds) graph.outputs.push_back(seed.value);
    prepare(graph, settings);
    graph.outputs.resize(outputs);
  }
  append_backward_pass(graph, request);
  if (request.optimize && prepares_last) prepare(graph, settings);
  if (request.optimize) remove_dead_nodes(graph);

  const Recomputation& again = request.recomputation;
  if (again.automatic) {
    recompute(graph);
  } else if (!again.marked.empty()) {
    recompute(graph, again.marked, again.kept);
  }
}

std::vector<bool> find_reached(const Graph& graph, ValueId loss,
                               std::span<const ValueId> detached) {
  const std::vector<int> cuts = find_detaching_nodes(graph, detached);
  std::vector<bool> reached(graph.values.size());
  reached[loss] = true;
  const auto is_reached = [&](ValueId value) { return value != kNoValue && reached[value]; };
  for (int index = static_cast<int>(graph.nodes.size()) - 1; index >= 0; --index) {
    const Node& node = graph.nodes[index];
    if (std::ranges::none_of(node.outputs, is_reached) || std::ranges::binary_search(cuts, index)) {
      continue;
    }
    const InputMask mask = find_op(node)->gradients;
    for (std::size_t slot = 0; slot < node.inputs.size(); ++slot) {
      if (node.inputs[slot] != kNoValue && contains(mask, slot)) reached[node.inputs[slot]] = true;
    }
  }
  return reached;
}

}  // namespace recurra
