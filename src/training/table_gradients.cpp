#include "training/table_gradients.h"

#include <algorithm>

#include "ir/traversal.h"

namespace recurra {
namespace {

// Below this, sweeping a table costs less than keeping track of its rows.
constexpr int64_t kLeastTableElements = 1 << 14;

bool is_gradient_of_rows(const Node& node, int rank) {
  if (node.type != "Gather" || !node.domain.empty() || !node.gradient_of) return false;
  const auto axis = node.attributes.find("axis");
  if (axis == node.attributes.end()) return true;
  const auto* number = std::get_if<int64_t>(&axis->second);
  return number != nullptr && (*number == 0 || *number == -rank);
}

// The indices and rows that add up to `gradient`, or nothing if anything else goes into it.
std::vector<ValueId> lookups_in(const Graph& graph, const std::vector<int>& producers,
                                ValueId gradient, int rank) {
  if (producers[gradient] < 0) return {};
  const Node& last = graph.nodes[producers[gradient]];
  if (last.type != "GradientOrZeros") return {};
  std::vector<ValueId> found;
  for (ValueId sum = last.input(1); sum != kNoValue;) {
    if (producers[sum] < 0) return {};
    const Node& node = graph.nodes[producers[sum]];
    if (!is_gradient_of_rows(node, rank) || node.inputs[0] != last.inputs[0]) return {};
    // A chained node takes the sum so far after its own output's gradient.
    const GradientOf counts = node.gradient_of.value_or(GradientOf{});
    const int own = counts.inputs + counts.outputs;
    found.insert(found.begin(), {node.inputs[1], node.inputs[own]});
    sum = node.input(own + 1);
  }
  return found;
}

}  // namespace

std::vector<int> split_table_gradients(Graph& graph, std::span<const Tensor> weights) {
  const std::vector<int> producers = find_producers(graph);
  const std::vector<ValueId> gradients(graph.outputs.end() - std::ssize(weights),
                                       graph.outputs.end());
  graph.outputs.resize(graph.outputs.size() - weights.size());
  std::vector<int> counts;
  for (std::size_t index = 0; index < weights.size(); ++index) {
    const Tensor& weight = weights[index];
    std::vector<ValueId> outputs;
    if (weight.dtype() != DType::kFloat16 && weight.elements() >= kLeastTableElements) {
      outputs = lookups_in(graph, producers, gradients[index], weight.shape().rank());
    }
    counts.push_back(static_cast<int>(outputs.size() / 2));
    if (outputs.empty()) outputs = {gradients[index]};
    graph.outputs.insert(graph.outputs.end(), outputs.begin(), outputs.end());
  }
  if (std::ranges::count(counts, 0) != std::ssize(counts)) remove_dead_nodes(graph);
  return counts;
}

}  // namespace recurra
