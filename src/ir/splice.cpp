#include "ir/splice.h"

#include <numeric>

namespace recurra {

std::vector<ValueId> append_copy(Graph& graph, const Graph& body,
                                 std::span<const ValueId> arguments) {
  std::vector<ValueId> outer(body.values.size());
  std::iota(outer.begin(), outer.end(), static_cast<ValueId>(graph.values.size()));
  graph.values.insert(graph.values.end(), body.values.begin(), body.values.end());
  for (std::size_t index = 0; index < body.inputs.size(); ++index)
    outer[body.inputs[index]] = arguments[index];
  const auto renamed = [&](std::vector<ValueId> values) {
    for (ValueId& value : values) value = value == kNoValue ? kNoValue : outer[value];
    return values;
  };
  for (const Node& inner : body.nodes) {
    Node& node = graph.nodes.emplace_back(inner);
    node.inputs = renamed(inner.inputs);
    node.outputs = renamed(inner.outputs);
  }
  return renamed(body.outputs);
}

}  // namespace recurra
