#include "passes/node_kind.h"

#include <algorithm>

#include "ops/table.h"

namespace recurra {

bool is_any_of(const Node& node, std::initializer_list<std::string_view> types) {
  return std::ranges::any_of(types, [&](std::string_view type) { return node.is(type); });
}

bool is_cell(const Node& node) { return is_any_of(node, {"LSTM", "GRU", "RNN"}); }

int sequence_axis(const Node& cell) { return AttributeReader(cell).flag("layout") ? 1 : 0; }

std::size_t count_states(const Node& cell) { return cell.is("LSTM") ? 2 : 1; }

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
