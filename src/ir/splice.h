#pragma once

#include <span>
#include <vector>

#include "ir/graph.h"

namespace recurra {

/// Appends the nodes of `body`, reading `arguments` for its inputs, and gives its outputs.
std::vector<ValueId> append_copy(Graph& graph, const Graph& body,
                                 std::span<const ValueId> arguments);

}  // namespace recurra
