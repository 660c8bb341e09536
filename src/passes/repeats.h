#pragma once

#include <span>
#include <vector>

#include "ir/graph.h"

namespace recurra {

/// Runs of consecutive nodes that do the same operations, wired to each other in the same way.
struct Repeat {
  int length = 0;
  /// Each run's first node, ascending.
  std::vector<int> starts;
};

/// The repeats that are worth a call, chosen by the work that they share. No two runs overlap.
/// `types` is empty, or has one entry for each value.
std::vector<Repeat> find_repeats(const Graph& graph, std::span<const TensorType> types);

}  // namespace recurra
