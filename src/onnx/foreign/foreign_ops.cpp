#include "onnx/foreign/foreign_ops.h"

#include <algorithm>
#include <utility>

#include "base/interrupt.h"
#include "base/locks.h"
#include "ir/traversal.h"

namespace recurra::onnx {
namespace {

std::vector<ForeignOp> collect_foreign_ops() {
  std::vector<ForeignOp> ops;
  add_blocked_ops(ops);
  add_fused_ops(ops);
  add_quantized_ops(ops);
  return ops;
}

bool has_foreign_ops(const Graph& graph) {
  return std::ranges::any_of(graph.nodes, [](const Node& node) {
    bool found = find_foreign_op(node.domain, node.type) != nullptr;
    for_each_subgraph(node, [&](const Subgraph& body) { found = found || has_foreign_ops(*body); });
    return found;
  });
}

void expand(Graph& graph, const Node& node, const ForeignOp& op) {
  try {
    if (node.inputs.size() < op.min_inputs || node.inputs.size() > op.max_inputs ||
        node.outputs.size() > op.max_outputs || has_subgraph(node) ||
        std::ranges::count(std::span(node.inputs).first(op.min_inputs), kNoValue) != 0) {
      fail("it lacks an input, or has too many inputs or outputs. Export the model again.");
    }
    Expansion expansion(graph, node);
    op.expand(expansion);
    expansion.finish();
  } catch (const Error& error) {
    fail(describe(graph, node), ": ", error.what());
  }
}

}  // namespace

std::span<const ForeignOp> foreign_ops() {
  // Never destroyed, as the op table.
  return *once([] { return new const std::vector<ForeignOp>(collect_foreign_ops()); });
}

const ForeignOp* find_foreign_op(std::string_view domain, std::string_view type) {
  const auto ops = foreign_ops();
  const auto found = std::ranges::find_if(
      ops, [&](const ForeignOp& op) { return op.domain == domain && op.type == type; });
  return found == ops.end() ? nullptr : &*found;
}

void expand_foreign_ops(Graph& graph) {
  if (!has_foreign_ops(graph)) return;
  for (Node& node : std::exchange(graph.nodes, {})) {
    check_interrupt();
    if (const ForeignOp* op = find_foreign_op(node.domain, node.type)) {
      expand(graph, node, *op);
    } else {
      rewrite_subgraphs(node, expand_foreign_ops);
      graph.nodes.push_back(std::move(node));
    }
  }
}

}  // namespace recurra::onnx
