#pragma once

// A quantised model goes through the other passes as a float one, whose products read rounded
// inputs and dequantised weights. So it streams and its loops are planned as any other's are.
// These functions all go into subgraphs too.

#include "ir/graph.h"

namespace recurra {

/// Whether a node of the graph, or of a subgraph, makes or reads quantised tensors.
bool is_quantized(const Graph& graph);

/// Keeps the weights of products and cells whose input is rounded too from being folded to floats.
void hold_integer_weights(Graph& graph);

/// Rewrites the integer products that are scaled to floats at once as float products of
/// dequantised factors, and DynamicQuantizeLinear as DynamicRound. False if it finds neither.
bool lift_integer_products(Graph& graph);

/// Puts the int8 kernels in the place of the products and cells that they suit. All other weights
/// are left to be folded, and all other roundings become float arithmetic, which fuses.
void fuse_integer_products(Graph& graph);

}  // namespace recurra
