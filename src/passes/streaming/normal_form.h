#pragma once

#include <cstddef>
#include <map>

#include "ir/graph.h"

// Rewrites that keep what a whole-sequence graph computes, and give it the form that the streaming
// rules expect.
namespace recurra {

/// Drops dead nodes, then gives every recurrence the outputs that hold its final state.
void expose_recurrences(Graph& graph);

/// Replaces some If nodes, given by index with their conditions, by the branches that those choose.
/// The branches' recurrences are exposed too.
void inline_branches(Graph& graph, const std::map<std::size_t, bool>& conditions);

}  // namespace recurra
