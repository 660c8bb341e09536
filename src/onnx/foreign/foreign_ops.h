#pragma once

#include <span>

#include "onnx/foreign/expansion.h"

namespace recurra::onnx {

std::span<const ForeignOp> foreign_ops();
/// Null if the op has no expansion.
const ForeignOp* find_foreign_op(std::string_view domain, std::string_view type);

/// Replaces each such node, in subgraphs too.
void expand_foreign_ops(Graph& graph);

}  // namespace recurra::onnx
