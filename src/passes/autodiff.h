#pragma once

#include <span>
#include <vector>

#include "ir/graph.h"

namespace recurra {

/// A value, and the value that holds its gradient. kNoValue there means ones, as for a loss.
struct Seed {
  ValueId value;
  ValueId gradient = kNoValue;
};

/// Appends the backward pass, pruned to what `wanted` needs: one gradient node for each forward
/// node on a path from `wanted` to a seed. Returns each wanted value's gradient, which is zeros
/// where no path leads. Any value may be wanted: an input, a constant or an intermediate.
std::vector<ValueId> append_gradients(Graph& graph, std::span<const Seed> seeds,
                                      std::span<const ValueId> wanted);

}  // namespace recurra
