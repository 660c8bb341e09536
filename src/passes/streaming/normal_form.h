#pragma once

#include <cstddef>

#include "ir/graph.h"

// Rewrites that keep what a whole-sequence graph computes, and give it the form that the streaming
// rules expect.
namespace recurra {

/// Drops dead nodes, then gives every cell, Loop and Scan the outputs that hold its final state.
void expose_recurrences(Graph& graph);

/// Replaces the If at `index` by one of its branches, whose recurrences are exposed too.
void inline_branch(Graph& graph, std::size_t index, bool condition);

}  // namespace recurra
