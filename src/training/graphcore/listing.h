#pragma once

#include <span>
#include <string>
#include <vector>

#include "plan/program.h"

namespace recurra {

/// One graph of a program, for a report.
struct ListedGraph {
  /// Unique within the listing.
  std::string name;
  const Graph* graph;
  /// One for each value; undefined where only a run can tell. A function has its first call's.
  std::vector<TensorType> types;
};

/// The program's graph, then each subgraph once. They live as long as the program.
std::vector<ListedGraph> list_graphs(const Program& program, std::span<const TensorType> inputs);

}  // namespace recurra
