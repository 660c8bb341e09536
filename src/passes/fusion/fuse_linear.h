#pragma once

#include "ir/graph.h"

namespace recurra {

/// Folds normalisation, biases and activations into convolutions and products.
void fuse_linear(Graph& graph);

}  // namespace recurra
