#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "plan/program.h"

namespace recurra {

/// An input or output of a node.
struct ListedValue {
  int slot;
  std::string name;
  /// Undefined where only a run can tell. In a function, that of its first call.
  TensorType type;
};

struct ListedNode {
  std::string type;
  std::string name;
  std::vector<ListedValue> inputs, outputs;
  /// From attributes to the names of their graphs.
  std::map<std::string, std::string> subgraphs;
};

/// One graph of a program, for a report.
struct ListedGraph {
  /// Unique within the listing.
  std::string name;
  std::vector<ListedNode> nodes;
};

/// The program's graph, then each subgraph once.
std::vector<ListedGraph> list_graphs(const Program& program, std::span<const TensorType> inputs);

}  // namespace recurra
