#pragma once

#include <span>

#include "ir/graph.h"

namespace recurra {

/// Turns repeated identical runs of nodes into calls of one function, which is planned once.
/// Constants that all repeats share move into the function; others become its arguments. The
/// forward and backward passes share no function. Run it last: a call has no gradient.
///
/// `types` may give each value's type; nodes then match only if their inputs' types do.
void outline(Graph& graph, std::span<const TensorType> types = {});

}  // namespace recurra
