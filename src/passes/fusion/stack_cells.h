#pragma once

#include "ir/graph.h"

namespace recurra {

/// Gathers each run of forward-running cells, joined by nothing but views, into one CellStack node,
/// whose layers can then work side by side. For inference, after all other passes but outlining.
void stack_cells(Graph& graph);

}  // namespace recurra
