#pragma once

#include "ir/graph.h"

namespace recurra {

/// Fuses layer normalisation and chains of elementwise ops.
void fuse_elementwise(Graph& graph);

}  // namespace recurra
