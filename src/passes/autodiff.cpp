#include "passes/autodiff.h"

#include <algorithm>
#include <utility>

#include "ir/traversal.h"
#include "ops/control/scan_call.h"
#include "ops/table.h"
#include "passes/chain_gradient.h"

namespace recurra {
namespace {

std::vector<ValueId> walk_back(Graph& graph, std::span<const Seed> seeds,
                               std::span<const ValueId> wanted);

InputMask differentiable_inputs(const Node& node) {
  const OpDef* def = find_op(node);
  return def == nullptr || node.gradient_of ? kNoInputs : def->gradients;
}

// Which values change when a wanted one does.
std::vector<bool> find_dependents(const Graph& graph, std::span<const ValueId> wanted) {
  std::vector<bool> depends(graph.values.size());
  for (const ValueId value : wanted) depends[value] = true;
  for (const Node& node : graph.nodes) {
    const InputMask mask = differentiable_inputs(node);
    bool any = false;
    for (std::size_t index = 0; index < node.inputs.size(); ++index) {
      any = any || (node.inputs[index] != kNoValue && contains(mask, index) &&
                    depends[node.inputs[index]]);
    }
    for (const ValueId value : node.outputs) {
      if (any && value != kNoValue) depends[value] = true;
    }
  }
  return depends;
}

// Which values change a marked one.
void mark_influences(const Graph& graph, std::vector<bool>& marks) {
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (std::ranges::none_of(node->outputs, [&](ValueId v) { return v != kNoValue && marks[v]; })) {
      continue;
    }
    const InputMask mask = differentiable_inputs(*node);
    for (std::size_t index = 0; index < node->inputs.size(); ++index) {
      if (node->inputs[index] != kNoValue && contains(mask, index))
        marks[node->inputs[index]] = true;
    }
  }
}

// Takes the body's inputs, then its outputs' gradients. Runs the body again, and gives its inputs'
// gradients, which are absent where they are zero. Flags, if given, leave some of either out.
Graph gradient_graph(const Graph& body, const std::vector<bool>& wanted = {},
                     const std::vector<bool>& seeded = {}) {
  Graph graph = body;
  graph.name += "_gradient";
  std::vector<Seed> seeds;
  seeds.reserve(body.outputs.size());
  for (std::size_t index = 0; index < body.outputs.size(); ++index) {
    const ValueId gradient = graph.inputs.emplace_back(graph.add_value("gradient"));
    if (seeded.empty() || seeded[index]) seeds.push_back({body.outputs[index], gradient});
  }
  std::vector<ValueId> inputs;
  for (std::size_t index = 0; index < body.inputs.size(); ++index) {
    if (wanted.empty() || wanted[index]) inputs.push_back(body.inputs[index]);
  }
  const std::vector<ValueId> gradients = walk_back(graph, seeds, inputs);
  graph.outputs.clear();
  for (std::size_t index = 0, next = 0; index < body.inputs.size(); ++index) {
    const ValueId gradient = wanted.empty() || wanted[index] ? gradients[next++] : kNoValue;
    graph.outputs.push_back(
        gradient != kNoValue ? gradient : graph.add_node("GradientSum", {}, {}, kEngineDomain));
  }
  return graph;
}

bool can_have_tape(const Node& node) {
  if (!node.is("Scan") || node.opset < 9 || has_tape(node)) return false;
  try {
    return make_op(node) != nullptr;
  } catch (const Error&) {
    return false;  // Whoever runs the graph reports it, with the node's name.
  }
}

// Gives a Scan its gradient graph, for the inputs that are `wanted` and the outputs that are
// `seeded`, and the output in which it saves what that graph needs.
void add_tape(Graph& graph, Node& scan, std::vector<bool> wanted, std::vector<bool> seeded) {
  const Graph& body = *std::get<Subgraph>(scan.attributes.at("body"));
  const int64_t states = std::ssize(body.inputs) - count_captures(scan) -
                         std::get<int64_t>(scan.attributes.at("num_scan_inputs"));
  seeded.resize(body.outputs.size());
  // A state takes part if a wanted input reaches it, and it reaches a seeded output, on any trip.
  for (bool changed = true; changed;) {
    std::vector<ValueId> inputs;
    std::vector<bool> matters(body.values.size());
    for (std::size_t index = 0; index < wanted.size(); ++index) {
      if (wanted[index]) inputs.push_back(body.inputs[index]);
    }
    for (std::size_t index = 0; index < seeded.size(); ++index) {
      if (seeded[index]) matters[body.outputs[index]] = true;
    }
    const std::vector<bool> depends = find_dependents(body, inputs);
    mark_influences(body, matters);
    changed = false;
    for (int64_t state = 0; state < states; ++state) {
      if (depends[body.outputs[state]] && !wanted[state]) wanted[state] = changed = true;
      if (matters[body.inputs[state]] && !seeded[state]) seeded[state] = changed = true;
    }
  }
  for (int64_t state = 0; state < states; ++state) seeded[state] = seeded[state] && wanted[state];

  Graph gradient = gradient_graph(body, wanted, seeded);
  gradient.outputs.insert(gradient.outputs.end(), body.outputs.begin(), body.outputs.end());
  scan.outputs.resize(body.outputs.size(), kNoValue);
  scan.outputs.push_back(graph.add_value(message("tape:", graph.values.size())));
  scan.attributes["body_gradient"] = std::make_shared<const Graph>(std::move(gradient));
  scan.attributes[kTapeMark] = Tensor();
}

// Gives the node the outputs in which its op saves what the gradient needs.
void add_saved_outputs(Graph& graph, Node& node) {
  const OpDef& def = *find_op(node);
  if (def.saved_outputs == 0) return;
  node.outputs.resize(def.max_outputs + def.saved_outputs, kNoValue);
  for (ValueId& output : node.outputs) {
    if (output == kNoValue) output = graph.add_value(message(node.type, ":", graph.values.size()));
  }
}

// The gradient node, without its outputs and the gradients that it takes.
Node start_gradient_node(const Node& forward) {
  Node node = forward;
  node.gradient_of = {static_cast<int>(forward.inputs.size()),
                      static_cast<int>(forward.outputs.size())};
  node.inputs.insert(node.inputs.end(), forward.outputs.begin(), forward.outputs.end());
  // The tape holds all that a Scan's gradient reads.
  if (has_tape(forward))
    std::fill(node.inputs.end() - std::ssize(forward.outputs), node.inputs.end() - 1, kNoValue);
  node.outputs.assign(forward.inputs.size(), kNoValue);
  for (const auto& [name, attribute] : forward.attributes) {
    if (const auto* body = std::get_if<Subgraph>(&attribute);
        body != nullptr && !has_tape(forward)) {
      node.attributes[name + "_gradient"] = std::make_shared<const Graph>(gradient_graph(**body));
    }
  }
  return node;
}

// Each wanted value's gradient; kNoValue where no path leads.
std::vector<ValueId> walk_back(Graph& graph, std::span<const Seed> seeds,
                               std::span<const ValueId> wanted) {
  const std::vector<bool> depends = find_dependents(graph, wanted);
  const int64_t forward_nodes = std::ssize(graph.nodes);
  std::vector<ValueId> gradients(graph.values.size(), kNoValue);
  const auto gradient_of = [&](ValueId value) {
    return value != kNoValue && value < std::ssize(gradients) ? gradients[value] : kNoValue;
  };
  // Summed as they come, so that a weight used many times holds one gradient at a time.
  const auto accumulate = [&](ValueId value, ValueId part) {
    ValueId& sum = gradients[value];
    sum = sum == kNoValue ? part : graph.add_node("GradientSum", {sum, part}, {}, kEngineDomain);
  };

  for (const Seed& seed : seeds) {
    accumulate(seed.value, seed.gradient != kNoValue
                               ? seed.gradient
                               : graph.add_node("GradientSeed", {seed.value}, {}, kEngineDomain));
  }
  for (int64_t position = forward_nodes - 1; position >= 0; --position) {
    Node& forward = graph.nodes[position];
    if (std::ranges::all_of(forward.outputs, [&](ValueId v) { return gradient_of(v) == kNoValue; }))
      continue;
    const InputMask mask = differentiable_inputs(forward);
    std::vector<std::size_t> reached;
    for (std::size_t index = 0; index < forward.inputs.size(); ++index) {
      const ValueId input = forward.inputs[index];
      if (input != kNoValue && contains(mask, index) && depends[input]) reached.push_back(index);
    }
    if (reached.empty()) continue;

    add_saved_outputs(graph, forward);
    if (can_have_tape(forward)) {
      std::vector<bool> is_reached(forward.inputs.size());
      for (const std::size_t index : reached) is_reached[index] = true;
      std::vector<bool> seeded;
      for (const ValueId output : forward.outputs)
        seeded.push_back(gradient_of(output) != kNoValue);
      add_tape(graph, forward, std::move(is_reached), std::move(seeded));
    }
    Node node = start_gradient_node(forward);
    for (const ValueId output : forward.outputs) node.inputs.push_back(gradient_of(output));
    for (const std::size_t index : reached) {
      node.outputs[index] = graph.add_value(
          message("d(", graph.values[node.inputs[index]].name, "):", graph.values.size()));
    }
    chain_gradient(node, gradients[node.inputs[reached[0]]]);
    graph.nodes.push_back(node);
    for (const std::size_t index : reached) accumulate(node.inputs[index], node.outputs[index]);
  }

  std::vector<ValueId> result(wanted.size());
  std::ranges::transform(wanted, result.begin(), gradient_of);
  return result;
}

}  // namespace

std::vector<ValueId> append_gradients(Graph& graph, std::span<const Seed> seeds,
                                      std::span<const ValueId> wanted) {
  std::vector<ValueId> gradients = walk_back(graph, seeds, wanted);
  for (std::size_t index = 0; index < wanted.size(); ++index) {
    gradients[index] =
        graph.add_node("GradientOrZeros", {wanted[index], gradients[index]}, {}, kEngineDomain);
  }
  return gradients;
}

}  // namespace recurra
