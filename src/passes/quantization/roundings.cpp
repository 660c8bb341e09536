#include "passes/quantization/roundings.h"

#include <algorithm>

#include "ir/traversal.h"
#include "ops/cells/onnx_cells.h"
#include "ops/quantized/engine_ops.h"
#include "ops/table.h"
#include "passes/node_kind.h"
#include "passes/quantization/quantization.h"

namespace recurra {

bool is_quantized(const Graph& graph) {
  return std::ranges::any_of(graph.nodes, [](const Node& node) {
    bool found = is_any_of(node, {"DequantizeLinear", "MatMulInteger", "ConvInteger"}) ||
                 forms::is_engine_op(node, kIntegerWeightsOp) ||
                 forms::is_engine_op(node, kDynamicRoundOp);
    for_each_subgraph(node, [&](const Subgraph& body) { found = found || is_quantized(*body); });
    return found;
  });
}

const Node* find_rounding(const forms::Editor& editor, ValueId value) {
  constexpr int kMostViews = 16;  // keeps the passes linear
  for (int views = 0; views < kMostViews; ++views) {
    const Node* node = editor.producer(value);
    if (node == nullptr || node->is("DequantizeLinear")) return node;
    if (forms::is_engine_op(*node, kDynamicRoundOp))
      return node->output(0) == value ? node : nullptr;
    const OpKind kind = kind_of(*node);
    if (node->gradient_of || (kind != OpKind::kReshape && kind != OpKind::kView)) break;
    value = node->input(0);
  }
  return nullptr;
}

std::vector<int> weight_inputs(const Node& node) {
  if (is_cell(node)) return {kCellW, kCellR};
  if (is_any_of(node, {"MatMul", "Gemm", "Conv"})) return {1};
  return {};
}

}  // namespace recurra
