#pragma once

#include "ir/graph.h"

namespace recurra {

/// Fuses layer normalisation and chains of elementwise ops. The new nodes have no gradients.
void fuse_elementwise(Graph& graph);

}  // namespace recurra
