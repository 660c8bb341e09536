#include "training/differentiate.h"

#include <algorithm>

#include "ir/traversal.h"
#include "ops/table.h"
#include "ops/training/dropout.h"
#include "passes/recompute.h"
#include "plan/prepare.h"

namespace recurra {
namespace {

// Whether the request names a value that `prepare` might merge with another, fold or bypass.
bool names_inner_values(const Graph& graph, const Differentiation& request) {
  std::vector<bool> is_input(graph.values.size());
  for (const ValueId input : graph.inputs) is_input[input] = true;
  return !request.recomputation.marked.empty() ||
         !std::ranges::all_of(request.wanted, [&](ValueId value) { return is_input[value]; });
}

}  // namespace

void differentiate(Graph& graph, const Differentiation& request, const Settings& settings) {
  if (request.dropout) activate_dropout(graph);
  // The forward graph is prepared on its own if it can be, as the passes see more in it then.
  const bool prepares_last = names_inner_values(graph, request);
  if (request.optimize && !prepares_last) {
    const std::size_t outputs = graph.outputs.size();
    for (const Seed& seed : request.seeds) graph.outputs.push_back(seed.value);
    prepare(graph, settings, {.trains = true});
    graph.outputs.resize(outputs);
  }
  for (const ValueId gradient : append_gradients(graph, request.seeds, request.wanted)) {
    graph.outputs.push_back(gradient);
  }
  if (request.optimize && prepares_last) prepare(graph, settings);
  if (request.optimize) remove_dead_nodes(graph);

  const Recomputation& again = request.recomputation;
  if (again.automatic) {
    recompute(graph);
  } else if (!again.marked.empty()) {
    recompute(graph, again.marked, again.kept);
  }
}

std::vector<bool> find_reached(const Graph& graph, ValueId loss) {
  std::vector<bool> reached(graph.values.size());
  reached[loss] = true;
  const auto is_reached = [&](ValueId value) { return value != kNoValue && reached[value]; };
  for (int index = static_cast<int>(graph.nodes.size()) - 1; index >= 0; --index) {
    const Node& node = graph.nodes[index];
    if (std::ranges::none_of(node.outputs, is_reached)) continue;
    const InputMask mask = find_op(node)->gradients;
    for (std::size_t slot = 0; slot < node.inputs.size(); ++slot) {
      if (node.inputs[slot] != kNoValue && contains(mask, slot)) reached[node.inputs[slot]] = true;
    }
  }
  return reached;
}

}  // namespace recurra
