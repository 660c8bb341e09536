#include "passes/node_kind.h"

#include <algorithm>
#include <initializer_list>
#include <string_view>

#include "ops/table.h"

namespace recurra {

NodeKind kind_of(const Node& node) {
  const auto among = [&](std::initializer_list<std::string_view> types) {
    return std::ranges::find(types, node.type) != types.end();
  };
  if (among({"LSTM", "GRU", "RNN", "Loop", "Scan", "If", "Call"})) return NodeKind::kRecurrence;
  if (among({"MatMul", "Gemm", "Einsum", "Conv", "ConvTranspose"})) return NodeKind::kProduct;
  if (among({"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Slice",
             "Split", "Expand", "Shape", "Size"})) {
    return NodeKind::kView;
  }
  return NodeKind::kLight;
}

bool is_repeatable(const Node& node) {
  const OpDef* def = find_op(node);
  if (def == nullptr || def->random) return false;
  return std::ranges::all_of(node.attributes, [](const auto& attribute) {
    const auto* body = std::get_if<Subgraph>(&attribute.second);
    return body == nullptr || std::ranges::all_of((*body)->nodes, is_repeatable);
  });
}

int backward_begin(const Graph& graph) {
  const auto first = std::ranges::find_if(
      graph.nodes, [](const Node& node) { return node.gradient_of.has_value(); });
  return static_cast<int>(first - graph.nodes.begin());
}

}  // namespace recurra
