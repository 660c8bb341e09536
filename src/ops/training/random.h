#pragma once

#include "ir/graph.h"

namespace recurra {

/// Whether the graph, or one inside it, has one of ONNX's ops that draw from a distribution.
bool has_random_source(const Graph& graph);

}  // namespace recurra
