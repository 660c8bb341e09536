#pragma once

// The engine's own ops that passes put in place of several nodes.

#include "ir/graph.h"

namespace recurra::math {

/// Runs the subgraph `body`, of elementwise nodes and one output, in one pass over memory. The
/// result has the same bits as those nodes would give one by one.
inline constexpr const char* kElementwiseOp = "Elementwise";

/// (x - mean) / sqrt(variance + epsilon) * scale + bias, with the attributes `axes` and `epsilon`.
/// `scale` and `bias` are optional, and broadcast.
inline constexpr const char* kStandardizeOp = "Standardize";

/// Whether the node can be in the body of kElementwiseOp.
bool is_elementwise(const Node& node);

}  // namespace recurra::math
