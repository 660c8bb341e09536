#include "passes/streaming/normal_form.h"

#include <algorithm>
#include <utility>

#include "ir/traversal.h"
#include "ops/attribute_reader.h"
#include "passes/node_kind.h"

namespace recurra {
namespace {

// Gives a Loop that stacks nothing an output of one element a trip, so that the probes count them.
void count_trips(Node& loop) {
  Graph body = *AttributeReader(loop).require<Subgraph>("body");
  if (std::ssize(body.outputs) + 1 == std::ssize(body.inputs) - count_captures(loop)) {
    body.outputs.push_back(body.add_constant(scalar_tensor(0, DType::kBool)));
  }
  loop.outputs.resize(body.outputs.size() - 1, kNoValue);
  loop.attributes["body"] = std::make_shared<const Graph>(std::move(body));
}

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
  for (Node& node : graph.nodes) {
    if (is_cell(node)) {
      node.outputs.resize(1 + count_states(node), kNoValue);
    } else if (node.is("Loop")) {
      count_trips(node);
    } else if (node.is("Scan")) {
      node.outputs.resize(AttributeReader(node).require<Subgraph>("body")->outputs.size(),
                          kNoValue);
    } else {
      continue;
    }
    for (std::size_t output = is_cell(node) ? 1 : 0; output < node.outputs.size(); ++output) {
      if (node.outputs[output] == kNoValue) {
        node.outputs[output] = graph.add_value(message(node.type, ":", graph.values.size()));
      }
    }
  }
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
