#pragma once

#include "ir/graph.h"

namespace recurra {

/// Turns repeated identical subgraphs into calls of one function.
void outline(Graph& graph);

}  // namespace recurra
