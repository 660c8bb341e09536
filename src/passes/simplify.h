#pragma once

#include <functional>
#include <span>
#include <vector>

#include "ir/graph.h"

namespace recurra {

/// Runs a graph that has no inputs. The runtime supplies it.
using Evaluator = std::function<std::vector<Tensor>(const Graph&)>;

/// Replaces nodes whose inputs are all constants by their results, merges nodes that repeat each
/// other, and drops Identity and dead nodes. Subgraphs too, which take in the constants that they
/// capture. Value ids, and the graph's inputs and outputs, stay as they are. Safe before and after
/// autodiff.
void simplify(Graph& graph, const Evaluator& evaluate);

/// Drops the nodes that no output depends on, and frees the constants that nothing reads.
void remove_dead_nodes(Graph& graph);

/// Replaces each subgraph of the graph's own nodes by a copy that `pass` has rewritten.
void rewrite_subgraphs(Graph& graph, const std::function<void(Graph&)>& pass);

}  // namespace recurra
