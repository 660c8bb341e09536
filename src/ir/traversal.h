#pragma once

#include <functional>
#include <vector>

#include "ir/graph.h"

namespace recurra {

/// Calls `visit(const Subgraph&)` on each of the node's own subgraphs.
template <class Visit>
void for_each_subgraph(const Node& node, const Visit& visit) {
  for (const auto& [name, attribute] : node.attributes) {
    if (const auto* subgraph = std::get_if<Subgraph>(&attribute)) visit(*subgraph);
  }
}

bool has_subgraph(const Node& node);

/// How many of the node's last inputs are captures of its subgraphs.
int64_t count_captures(const Node& node);

/// Replaces each of the node's subgraphs by a copy that `pass` has rewritten.
void rewrite_subgraphs(Node& node, const std::function<void(Graph&)>& pass);
/// The same for each of the graph's own nodes.
void rewrite_subgraphs(Graph& graph, const std::function<void(Graph&)>& pass);

/// The first output that is not omitted, or kNoValue.
ValueId first_output(const Node& node);

/// For each value, the indices of the nodes that read it, in order and once per read. The graph's
/// outputs count as one node past the last.
std::vector<std::vector<int>> find_readers(const Graph& graph);
/// For each value, the last of those, or -1.
std::vector<int> find_last_readers(const Graph& graph);

/// Drops the nodes that no output depends on, and frees the constants that nothing reads.
void remove_dead_nodes(Graph& graph);

}  // namespace recurra
