#include "passes/simplify.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <utility>

#include "ir/traversal.h"
#include "ops/table.h"

namespace recurra {
namespace {

// Whether equal inputs always give equal outputs.
bool is_pure(const Node& node) {
  const OpDef* def = find_op(node);
  return def != nullptr && !def->random && !has_subgraph(node);
}

// Evaluates all the foldable nodes in one run, and keeps the results that other nodes read.
void fold_constants(Graph& graph, const Evaluator& evaluate) {
  std::vector<bool> folded(graph.values.size());
  const auto is_known = [&](ValueId value) {
    return value == kNoValue || folded[value] || graph.constant(value) != nullptr;
  };
  Graph part;
  std::vector<Node> rest;
  for (const Node& node : graph.nodes) {
    const bool fold = node.domain.empty() && !node.gradient_of &&
                      std::ranges::all_of(node.inputs, is_known) && is_pure(node);
    (fold ? part.nodes : rest).push_back(node);
    for (const ValueId value : node.outputs) {
      if (value != kNoValue) folded[value] = fold;
    }
  }
  if (part.nodes.empty()) return;

  const auto keep = [&](const std::vector<ValueId>& values) {
    for (const ValueId value : values) {
      if (value == kNoValue || !folded[value]) continue;
      folded[value] = false;
      part.outputs.push_back(value);
    }
  };
  for (const Node& node : rest) keep(node.inputs);
  keep(graph.outputs);
  part.values = graph.values;
  const std::vector<Tensor> results = evaluate(part);
  for (std::size_t index = 0; index < results.size(); ++index) {
    graph.values[part.outputs[index]].constant = results[index];
  }
  graph.nodes = std::move(rest);
}

// For each value, the first one that is sure to equal it: exporters repeat small constants.
std::vector<ValueId> find_equal_constants(const Graph& graph) {
  constexpr int64_t kSmallBytes = 128;
  std::vector<ValueId> first(graph.values.size());
  std::map<std::string, ValueId> seen;
  for (ValueId value = 0; value < std::ssize(first); ++value) {
    first[value] = value;
    const Tensor* tensor = graph.constant(value);
    if (tensor == nullptr || tensor->bytes() > kSmallBytes || tensor->bytes() == 0) continue;
    const std::string_view bytes(static_cast<const char*>(tensor->raw()), tensor->bytes());
    first[value] =
        seen.try_emplace(message(tensor->dtype(), tensor->shape(), bytes), value).first->second;
  }
  return first;
}

// Points the readers of an Identity, or of a node that repeats an earlier one, at the original.
void bypass_repeats(Graph& graph) {
  constexpr std::size_t kMostCompared = 16;  // keeps the pass linear
  const std::vector<ValueId> equal = find_equal_constants(graph);
  std::vector<ValueId> original(graph.values.size());
  std::iota(original.begin(), original.end(), 0);
  std::map<std::vector<ValueId>, std::vector<const Node*>> by_inputs;
  for (Node& node : graph.nodes) {
    std::vector<ValueId> key;
    for (ValueId& input : node.inputs) {
      if (input != kNoValue) input = original[input];
      key.push_back(input == kNoValue ? input : equal[input]);
    }
    if (node.is("Identity") && node.inputs.size() == 1 && node.outputs.size() == 1 &&
        node.attributes.empty() && node.inputs[0] != kNoValue && node.outputs[0] != kNoValue) {
      original[node.outputs[0]] = node.inputs[0];
      continue;
    }
    if (!is_pure(node)) continue;
    std::vector<const Node*>& earlier = by_inputs[key];
    const auto twin = std::ranges::find_if(
        earlier, [&](const Node* other) { return same_operation(node, *other); });
    if (twin == earlier.end()) {
      if (earlier.size() < kMostCompared) earlier.push_back(&node);
      continue;
    }
    for (std::size_t index = 0; index < node.outputs.size(); ++index) {
      if (node.outputs[index] != kNoValue && (*twin)->outputs[index] != kNoValue) {
        original[node.outputs[index]] = (*twin)->outputs[index];
      }
    }
  }
}

// Moves the constants that a node's subgraphs capture inside them, where they can fold and pack.
void move_captured_constants(const Graph& graph, Node& node) {
  const int64_t count = count_captures(node);
  if (count == 0 || node.attributes.contains("body_gradient") || node.gradient_of) return;
  const std::vector<ValueId> captured(node.inputs.end() - count, node.inputs.end());
  rewrite_subgraphs(node, [&](Graph& body) {
    const std::vector<ValueId> inner(body.inputs.end() - count, body.inputs.end());
    body.inputs.resize(body.inputs.size() - count);
    for (int64_t index = 0; index < count; ++index) {
      if (const Tensor* tensor = graph.constant(captured[index])) {
        body.values[inner[index]].constant = *tensor;
      } else {
        body.inputs.push_back(inner[index]);
      }
    }
  });
  node.inputs.resize(node.inputs.size() - count);
  int64_t kept = 0;
  for (const ValueId value : captured) {
    if (graph.constant(value) != nullptr) continue;
    node.inputs.push_back(value);
    ++kept;
  }
  node.attributes["captures"] = kept;
}

void simplify_at(Graph& graph, const Evaluator& evaluate, bool always_runs) {
  remove_dead_nodes(graph);
  try {
    fold_constants(graph, evaluate);
  } catch (const Error&) {
    // A fault in a branch is one only if the branch is taken, and the planner reports it then.
    if (always_runs) throw;
  }
  bypass_repeats(graph);
  for (Node& node : graph.nodes) move_captured_constants(graph, node);
  rewrite_subgraphs(graph, [&](Graph& body) { simplify_at(body, evaluate, false); });
  remove_dead_nodes(graph);
}

}  // namespace

void simplify(Graph& graph, const Evaluator& evaluate) { simplify_at(graph, evaluate, true); }

}  // namespace recurra
