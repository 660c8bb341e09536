#include "passes/streaming/normal_form.h"

#include <utility>

#include "ir/splice.h"
#include "ir/traversal.h"
#include "ops/attribute_reader.h"
#include "ops/table.h"

namespace recurra {
namespace {

void append_branch(Graph& graph, const Node& choice, bool condition) {
  const auto branch =
      AttributeReader(choice).require<Subgraph>(condition ? "then_branch" : "else_branch");
  const std::vector<ValueId> results =
      append_copy(graph, *branch, std::span(choice.inputs).subspan(1));
  for (std::size_t i = 0; i < choice.outputs.size(); ++i) {
    if (choice.outputs[i] == kNoValue) continue;
    graph.nodes.push_back(
        {.type = "Identity", .inputs = {results[i]}, .outputs = {choice.outputs[i]}});
  }
}

}  // namespace

void expose_recurrences(Graph& graph) {
  remove_dead_nodes(graph);
  for (Node& node : graph.nodes) make_op(node)->expose_state(graph, node);
}

void inline_branches(Graph& graph, const std::map<std::size_t, bool>& conditions) {
  std::vector<Node> nodes = std::exchange(graph.nodes, {});
  for (std::size_t index = 0; index < nodes.size(); ++index) {
    if (const auto found = conditions.find(index); found != conditions.end()) {
      append_branch(graph, nodes[index], found->second);
    } else {
      graph.nodes.push_back(std::move(nodes[index]));
    }
  }
  expose_recurrences(graph);
}

}  // namespace recurra
