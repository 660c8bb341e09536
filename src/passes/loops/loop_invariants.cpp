#include "passes/loops/loop_invariants.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "ir/traversal.h"
#include "ops/table.h"

namespace recurra {
namespace {

// Before the carried values come the trip count and the condition, and in the body's outputs the
// condition alone.
constexpr int kFirstCarried = 2;
constexpr int kFirstResult = 1;

/// For each value, the one that it is a copy of through Identity nodes, or itself.
std::vector<ValueId> find_originals(const Graph& graph) {
  std::vector<ValueId> originals(graph.values.size());
  std::iota(originals.begin(), originals.end(), 0);
  for (const Node& node : graph.nodes) {
    if (node.is("Identity") && node.input(0) != kNoValue && node.output(0) != kNoValue) {
      originals[node.output(0)] = originals[node.input(0)];
    }
  }
  return originals;
}

/// Rewrites `loop`, and appends to `nodes` what now makes the outputs that it loses.
void capture_invariants(Node& loop, std::vector<Node>& nodes) {
  const Graph& body = *std::get<Subgraph>(loop.attributes.at("body"));
  const int64_t captures = count_captures(loop);
  const int64_t carried = std::ssize(body.inputs) - kFirstCarried - captures;
  const std::vector<ValueId> originals = find_originals(body);
  const auto is_invariant = [&](int64_t index) {
    return index < carried && loop.inputs[kFirstCarried + index] != kNoValue &&
           originals[body.outputs[kFirstResult + index]] == body.inputs[kFirstCarried + index];
  };
  int64_t count = 0;
  for (int64_t index = 0; index < carried; ++index) count += is_invariant(index) ? 1 : 0;
  if (count == 0) return;

  Graph lean = body;
  lean.inputs.resize(kFirstCarried);
  lean.outputs.resize(kFirstResult);
  std::vector<ValueId> inputs(loop.inputs.begin(), loop.inputs.begin() + kFirstCarried);
  for (const bool invariants : {false, true}) {
    for (int64_t index = 0; index < carried + captures; ++index) {
      if (is_invariant(index) != invariants) continue;
      lean.inputs.push_back(body.inputs[kFirstCarried + index]);
      inputs.push_back(loop.inputs[kFirstCarried + index]);
    }
  }
  std::vector<ValueId> outputs;
  for (int64_t index = 0; index < std::ssize(body.outputs) - kFirstResult; ++index) {
    if (!is_invariant(index)) {
      lean.outputs.push_back(body.outputs[kFirstResult + index]);
      outputs.push_back(loop.output(index));
    } else if (loop.output(index) != kNoValue) {
      nodes.push_back({.type = "Identity",
                       .inputs = {loop.inputs[kFirstCarried + index]},
                       .outputs = {loop.output(index)}});
    }
  }
  loop.inputs = std::move(inputs);
  loop.outputs = std::move(outputs);
  loop.attributes["captures"] = captures + count;
  loop.attributes["body"] = std::make_shared<const Graph>(std::move(lean));
}

bool is_well_formed(const Node& node) {
  try {
    return make_op(node) != nullptr;
  } catch (const Error&) {
    return false;  // Whoever runs the graph reports it, with the node's name.
  }
}

}  // namespace

void capture_loop_invariants(Graph& graph) {
  if (std::ranges::none_of(graph.nodes, [](const Node& node) { return node.is("Loop"); })) return;
  std::vector<Node> nodes;
  for (Node& node : graph.nodes) {
    if (node.is("Loop") && is_well_formed(node)) capture_invariants(node, nodes);
    nodes.push_back(std::move(node));
  }
  graph.nodes = std::move(nodes);
}

}  // namespace recurra
