#include "passes/node_kind.h"

#include <algorithm>

namespace recurra {

bool is_any_of(const Node& node, std::initializer_list<std::string_view> types) {
  return std::ranges::any_of(types, [&](std::string_view type) { return node.is(type); });
}

bool is_recurrence_or_control(const Node& node) {
  const OpKind kind = kind_of(node);
  return kind == OpKind::kRecurrence || kind == OpKind::kControl;
}

bool is_free(const Node& node) {
  const OpKind kind = kind_of(node);
  return kind == OpKind::kReshape || kind == OpKind::kView || kind == OpKind::kMeasure;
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
