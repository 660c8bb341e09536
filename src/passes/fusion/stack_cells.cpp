#include "passes/fusion/stack_cells.h"

#include <algorithm>
#include <map>
#include <utility>

#include "ir/traversal.h"
#include "ops/attribute_reader.h"
#include "passes/node_kind.h"

namespace recurra {
namespace {

bool is_stackable(const Node& node) {
  return is_cell(node) && node.input(kCellLengths) == kNoValue && sequence_axis(node) == 0 &&
         AttributeReader(node).get<std::string>("direction", "forward") == "forward";
}

bool is_link(const Node& node) { return is_any_of(node, {"Squeeze", "Transpose", "Reshape"}); }

class Stacker {
 public:
  explicit Stacker(Graph& graph) : graph_(&graph), readers_(find_readers(graph)) {}

  // The cells and links from `first` on. The stack runs where its last cell did, so it stops before
  // any other node that reads from it.
  std::vector<int> follow(int first) const {
    std::vector<int> members;
    std::size_t through_last_cell = 0;
    auto first_outside_reader = static_cast<int>(graph_->nodes.size());
    for (int index = first; index < first_outside_reader;) {
      const Node& node = graph_->nodes[index];
      if (!is_stackable(node) && !is_link(node)) break;
      members.push_back(index);
      if (!is_link(node)) through_last_cell = members.size();
      for (std::size_t output = 1; output < node.outputs.size(); ++output) {
        const ValueId state = node.outputs[output];
        if (state != kNoValue && !readers_[state].empty())
          first_outside_reader = std::min(first_outside_reader, readers_[state][0]);
      }
      const ValueId result = node.output(0);
      if (result == kNoValue || readers_[result].size() != 1) break;
      index = readers_[result][0];
      if (index < std::ssize(graph_->nodes) && graph_->nodes[index].input(0) != result) break;
    }
    members.resize(through_last_cell);
    return members;
  }

  Node make_stack(const std::vector<int>& members) const {
    Node stack{
        .type = "CellStack", .name = graph_->nodes[members[0]].name, .domain = kEngineDomain};
    Graph body{.name = "stack"};
    std::map<ValueId, ValueId> inner;
    const auto take_in = [&](ValueId outer) {
      const auto [entry, is_new] = inner.try_emplace(outer);
      if (is_new) {
        entry->second = body.inputs.emplace_back(body.add_value(graph_->values[outer].name));
        stack.inputs.push_back(outer);
      }
      return entry->second;
    };
    for (const int index : members) {
      Node node = graph_->nodes[index];
      if (const auto axes = node.attributes.find("axes"); axes != node.attributes.end()) {
        // An old Squeeze takes the newest form, which is the one that the stack plans.
        node.inputs.push_back(graph_->add_constant(
            ints_tensor(AttributeReader(node).require<std::vector<int64_t>>("axes"))));
        node.attributes.erase(axes);
        node.opset = kNewestOpset;
      }
      for (ValueId& input : node.inputs) {
        if (input != kNoValue) input = take_in(input);
      }
      for (ValueId& output : node.outputs) {
        if (output == kNoValue) continue;
        const ValueId outer = output;
        output = inner[outer] = body.add_value(graph_->values[outer].name);
        if (outer == graph_->nodes[index].outputs[0] && index != members.back()) continue;
        stack.outputs.push_back(outer);
        body.outputs.push_back(output);
      }
      body.nodes.push_back(std::move(node));
    }
    stack.attributes["body"] = std::make_shared<const Graph>(std::move(body));
    return stack;
  }

 private:
  Graph* graph_;
  std::vector<std::vector<int>> readers_;
};

}  // namespace

void stack_cells(Graph& graph) {
  const Stacker stacker(graph);
  std::vector<bool> taken(graph.nodes.size());
  std::map<int, Node> stacks;
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    if (taken[index] || !is_stackable(graph.nodes[index])) continue;
    const std::vector<int> members = stacker.follow(index);
    if (members.size() < 2) continue;
    for (const int member : members) taken[member] = true;
    stacks.emplace(members.back(), stacker.make_stack(members));
  }
  std::vector<Node> nodes;
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    if (const auto stack = stacks.find(index); stack != stacks.end()) {
      nodes.push_back(std::move(stack->second));
    } else if (!taken[index]) {
      nodes.push_back(std::move(graph.nodes[index]));
    }
  }
  graph.nodes = std::move(nodes);
}

}  // namespace recurra
