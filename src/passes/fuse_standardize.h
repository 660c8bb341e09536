#pragma once

#include "ir/graph.h"

namespace recurra {

/// Makes one node of a layer normalisation that an exporter has spelled out as means, a difference,
/// a root and a quotient, with the scale and bias that follow it.
void fuse_standardize(Graph& graph);

}  // namespace recurra
