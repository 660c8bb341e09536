#include "passes/recompute.h"

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "passes/node_kind.h"

namespace recurra {
namespace {

// The memory that a node holds for its gradient, in units of one activation. A cell also saves its
// gates.
int held_activations(const Node& node) {
  if (is_free(node)) return 0;
  return is_recurrence_or_control(node) ? 6 : 1;
}

// Writes the backward pass again, node by node, with copies of forward nodes in between.
class BackwardRewriter {
 public:
  BackwardRewriter(Graph& graph, std::vector<bool> dropped)
      : graph_(&graph),
        dropped_(std::move(dropped)),
        producers_(find_producers(graph)),
        copies_(graph.values.size(), kNoValue),
        copied_(graph.nodes.size()) {}

  void run(int begin) {
    std::vector<Node>& nodes = graph_->nodes;
    // The first gradient node follows the forward pass at once: a copy before it saves nothing.
    std::vector<Node> result(nodes.begin(), nodes.begin() + begin + 1);
    for (int index = begin + 1; index < std::ssize(nodes); ++index) {
      Node node = std::move(nodes[index]);
      if (node.gradient_of) {
        for (const int needed : missing_producers(node)) result.push_back(copy_of(nodes[needed]));
        read_copies(node);
      }
      result.push_back(std::move(node));
    }
    nodes = std::move(result);
  }

 private:
  // The forward nodes that must run again before `reader`, in their order.
  std::vector<int> missing_producers(const Node& reader) {
    std::vector<int> found;
    std::vector<ValueId> pending = reader.inputs;
    while (!pending.empty()) {
      const ValueId value = pending.back();
      pending.pop_back();
      if (value == kNoValue || !dropped_[value] || copied_[producers_[value]]) continue;
      const int producer = producers_[value];
      copied_[producer] = true;
      found.push_back(producer);
      const std::vector<ValueId>& inputs = graph_->nodes[producer].inputs;
      pending.insert(pending.end(), inputs.begin(), inputs.end());
    }
    std::ranges::sort(found);
    return found;
  }

  Node copy_of(Node node) {
    read_copies(node);
    if (!node.name.empty()) node.name += "/recomputed";
    for (ValueId& output : node.outputs) {
      if (output == kNoValue) continue;
      copies_[output] = graph_->add_value(graph_->values[output].name + "/recomputed");
      output = copies_[output];
    }
    return node;
  }

  // A checkpoint that has a copy is read there too, which ends its life sooner.
  void read_copies(Node& node) const {
    for (ValueId& input : node.inputs) {
      if (input != kNoValue && copies_[input] != kNoValue) input = copies_[input];
    }
  }

  Graph* graph_;
  std::vector<bool> dropped_;
  std::vector<int> producers_;
  std::vector<ValueId> copies_;
  std::vector<bool> copied_;
};

}  // namespace

void recompute(Graph& graph, std::span<const ValueId> marked, std::span<const ValueId> kept) {
  const int begin = backward_begin(graph);
  if (begin == std::ssize(graph.nodes)) return;
  const std::vector<int> producers = find_producers(graph);
  std::vector<bool> dropped(graph.values.size());
  for (const ValueId value : marked) {
    const int producer = producers[value];
    if (producer < 0 || producer >= begin || dropped[value]) continue;
    if (!is_repeatable(graph.nodes[producer])) continue;
    for (const ValueId output : graph.nodes[producer].outputs) {
      if (output != kNoValue) dropped[output] = true;
    }
  }
  for (const ValueId value : kept) dropped[value] = false;
  BackwardRewriter(graph, std::move(dropped)).run(begin);
}

void recompute(Graph& graph) {
  const int begin = backward_begin(graph);
  double total = 0;
  for (int index = 0; index < begin; ++index) total += held_activations(graph.nodes[index]);
  const double stretch_size = std::sqrt(total);

  // Cut from the end, so that the stretch that is not repeated is a whole one.
  std::vector<int> stretches(graph.nodes.size());
  int stretch = 0;
  int held = 0;
  for (int index = begin - 1; index >= 0; --index) {
    stretches[index] = stretch;
    held += held_activations(graph.nodes[index]);
    if (held >= stretch_size) {
      ++stretch;
      held = 0;
    }
  }

  const std::vector<int> producers = find_producers(graph);
  std::vector<ValueId> marked;
  std::vector<ValueId> kept;
  for (int index = 0; index < begin; ++index) {
    for (const ValueId input : graph.nodes[index].inputs) {
      if (input == kNoValue || producers[input] < 0) continue;
      if (stretches[producers[input]] != stretches[index]) kept.push_back(input);
    }
    for (const ValueId output : graph.nodes[index].outputs) {
      if (output != kNoValue && stretches[index] > 0) marked.push_back(output);
    }
  }
  recompute(graph, marked, kept);
}

}  // namespace recurra
