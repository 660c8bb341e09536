#include "passes/streaming/normal_form.h"

#include <algorithm>
#include <utility>

#include "ir/traversal.h"
#include "ops/attribute_reader.h"
#include "ops/table.h"

namespace recurra {
namespace {

void append_branch(Graph& graph, const Node& choice, bool condition) {
  const auto branch =
      AttributeReader(choice).require<Subgraph>(condition ? "then_branch" : "else_branch");
  const auto first = static_cast<ValueId>(graph.values.size());
  graph.values.insert(graph.values.end(), branch->values.begin(), branch->values.end());
  const auto outer = [&](ValueId value) {
    const auto captured = std::ranges::find(branch->inputs, value);
    if (captured != branch->inputs.end())
      return choice.inputs[1 + (captured - branch->inputs.begin())];
    return value == kNoValue ? kNoValue : first + value;
  };
  for (const Node& inner : branch->nodes) {
    Node& node = graph.nodes.emplace_back(inner);
    std::ranges::transform(node.inputs, node.inputs.begin(), outer);
    std::ranges::transform(node.outputs, node.outputs.begin(), outer);
  }
  for (std::size_t i = 0; i < choice.outputs.size(); ++i) {
    if (choice.outputs[i] == kNoValue) continue;
    graph.nodes.push_back({.type = "Identity",
                           .inputs = {outer(branch->outputs[i])},
                           .outputs = {choice.outputs[i]}});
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
