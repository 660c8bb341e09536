#pragma once

#include <span>
#include <vector>

#include "ir/graph.h"

namespace recurra {

/// A table that is only looked up has a gradient in just the rows that were read. For each such
/// one among the graph's last outputs, which are the gradients of `weights`, this puts in its place
/// two outputs for each lookup: the indices, and the gradient of the rows that they gave. Returns
/// each weight's number of lookups, or 0 where its gradient stays whole.
std::vector<int> split_table_gradients(Graph& graph, std::span<const Tensor> weights);

}  // namespace recurra
