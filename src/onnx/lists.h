#pragma once

#include "ir/graph.h"

namespace recurra::onnx {

/// Rewrites ONNX's Sequence ops, in subgraphs too, so that the engine has one kind of value. A list
/// whose elements can be named is taken apart; any other is a tensor, as in ops/tensor/lists.cpp.
/// Throws if one of the graph's outputs is a list.
void lower_lists(Graph& graph);

}  // namespace recurra::onnx
