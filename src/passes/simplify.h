#pragma once

#include <functional>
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

}  // namespace recurra
