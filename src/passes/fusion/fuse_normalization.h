#pragma once

#include "ir/graph.h"

namespace recurra {

/// Makes one node of a softmax, a log-softmax or a layer normalisation (with the scale and bias
/// that follow it) that an exporter has spelled out as reductions and arithmetic.
void fuse_normalization(Graph& graph);

}  // namespace recurra
