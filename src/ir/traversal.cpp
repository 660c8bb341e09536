#include "ir/traversal.h"

#include <algorithm>
#include <utility>

namespace recurra {
namespace {

template <class Visit>
void for_each_read(const Graph& graph, const Visit& visit) {
  const auto count = static_cast<int>(graph.nodes.size());
  for (int reader = 0; reader <= count; ++reader) {
    for (const ValueId value : reader < count ? graph.nodes[reader].inputs : graph.outputs) {
      if (value != kNoValue) visit(value, reader);
    }
  }
}

}  // namespace

bool has_subgraph(const Node& node) {
  return std::ranges::any_of(node.attributes, [](const auto& entry) {
    return std::holds_alternative<Subgraph>(entry.second);
  });
}

int64_t count_captures(const Node& node) {
  // On a node without subgraphs, the attribute is the file's own, and may hold anything.
  const auto found = node.attributes.find("captures");
  if (found == node.attributes.end() || !has_subgraph(node)) return 0;
  return std::get<int64_t>(found->second);
}

void rewrite_subgraphs(Node& node, const std::function<void(Graph&)>& pass) {
  for (auto& [name, attribute] : node.attributes) {
    if (auto* subgraph = std::get_if<Subgraph>(&attribute)) {
      Graph copy = **subgraph;
      pass(copy);
      *subgraph = std::make_shared<const Graph>(std::move(copy));
    }
  }
}

void rewrite_subgraphs(Graph& graph, const std::function<void(Graph&)>& pass) {
  for (Node& node : graph.nodes) rewrite_subgraphs(node, pass);
}

ValueId first_output(const Node& node) {
  const auto found = std::ranges::find_if(node.outputs, [](ValueId v) { return v != kNoValue; });
  return found == node.outputs.end() ? kNoValue : *found;
}

std::vector<std::vector<int>> find_readers(const Graph& graph) {
  std::vector<std::vector<int>> readers(graph.values.size());
  for_each_read(graph, [&](ValueId value, int reader) { readers[value].push_back(reader); });
  return readers;
}

std::vector<int> find_last_readers(const Graph& graph) {
  std::vector<int> last(graph.values.size(), -1);
  for_each_read(graph, [&](ValueId value, int reader) { last[value] = reader; });
  return last;
}

void remove_dead_nodes(Graph& graph) {
  std::vector<bool> needed(graph.values.size());
  for (const ValueId value : graph.outputs) needed[value] = true;
  std::vector<Node> kept;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (std::ranges::none_of(node->outputs, [&](ValueId v) { return v != kNoValue && needed[v]; }))
      continue;
    for (const ValueId value : node->inputs) {
      if (value != kNoValue) needed[value] = true;
    }
    kept.push_back(std::move(*node));
  }
  std::ranges::reverse(kept);
  graph.nodes = std::move(kept);
  for (std::size_t value = 0; value < needed.size(); ++value) {
    if (!needed[value]) graph.values[value].constant = {};
  }
}

}  // namespace recurra
