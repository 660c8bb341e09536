#include "stack_graph.h"

#include <algorithm>
#include <map>
#include <utility>

#include "base/error.h"
#include "ir/traversal.h"

namespace recurra::python {
namespace {

// Positions among a TorchCell's inputs and outputs.
enum Input : std::uint8_t { kX, kBatchSizes, kInitialH, kInitialC, kInputs = 14 };
enum Output : std::uint8_t { kY, kFinalH, kFinalC, kSaved, kOutputs };

class StackBuilder {
 public:
  /// Declares the common inputs, and makes one node per layer that has all its inputs but x.
  explicit StackBuilder(const Stack& stack) : layers(std::max(stack.layers, 1)) {
    const Attributes attributes = {{"mode", stack.mode},
                                   {"directions", int64_t{stack.directions}},
                                   {"batch_first", int64_t{stack.batch_first}}};
    states = stack.mode == "LSTM" ? 2 : 1;
    const ValueId x = input();
    const ValueId batch_sizes = input();
    for (std::size_t at = 0; at < layers.size(); ++at) {
      layers[at] = {.type = "TorchCell",
                    .inputs = {x, batch_sizes, kNoValue, kNoValue},
                    .attributes = attributes,
                    .name = message(stack.mode, " layer ", at),
                    .domain = kEngineDomain};
    }
    for (int state = 0; state < states; ++state) {
      const std::vector<ValueId> parts = split(input());
      for (std::size_t at = 0; at < parts.size(); ++at) {
        layers[at].inputs[kInitialH + state] = parts[at];
      }
    }
    for (Node& layer : layers) {
      for (const bool runs : {true, stack.directions == 2}) {
        for (const bool has : {true, true, stack.bias, stack.bias, stack.projects}) {
          layer.inputs.push_back(runs && has ? input() : kNoValue);
        }
      }
    }
  }

  ValueId input() { return graph.inputs.emplace_back(graph.add_value()); }

  /// The states of all layers, as those of each.
  std::vector<ValueId> split(ValueId whole) {
    if (layers.size() == 1) return {whole};
    std::vector<ValueId> parts(layers.size());
    for (ValueId& part : parts) part = graph.add_value();
    graph.nodes.push_back(
        {"Split", {whole}, parts, {{"num_outputs", static_cast<int64_t>(parts.size())}}});
    return parts;
  }

  /// One output of every layer, joined.
  ValueId join(int output) {
    std::vector<ValueId> parts;
    for (const Node& layer : layers) parts.push_back(layer.outputs[output]);
    return parts.size() == 1 ? parts[0] : graph.add_node("Concat", parts, {{"axis", int64_t{0}}});
  }

  Graph graph;
  std::vector<Node> layers;
  int states = 0;
};

}  // namespace

Graph forward_graph(const Stack& stack, bool saves) {
  StackBuilder builder(stack);
  Graph& graph = builder.graph;
  ValueId x = graph.inputs[kX];
  std::vector<ValueId> saved;
  for (Node& layer : builder.layers) {
    for (const bool made : {true, true, builder.states == 2, saves}) {
      layer.outputs.push_back(made ? graph.add_value() : kNoValue);
    }
    if (x != graph.inputs[kX]) saved.push_back(x);
    saved.push_back(layer.outputs[kSaved]);
    layer.inputs[kX] = std::exchange(x, layer.outputs[kY]);
    graph.nodes.push_back(layer);
  }
  graph.outputs = {x};
  for (int state = 0; state < builder.states; ++state) {
    graph.outputs.push_back(builder.join(kFinalH + state));
  }
  if (saves) graph.outputs.insert(graph.outputs.end(), saved.begin(), saved.end());
  return std::move(graph);
}

Graph backward_graph(const Stack& stack, const std::vector<bool>& wanted) {
  StackBuilder builder(stack);
  Graph& graph = builder.graph;
  const std::vector<ValueId> common = graph.inputs;
  if (wanted.size() != common.size()) {
    fail("The layers have ", common.size(), " inputs, not ", wanted.size(), ". Keep each weight.");
  }

  // Every gradient gets a value. The planner computes only those that lead to an output.
  std::map<ValueId, ValueId> gradient_of = {{kNoValue, kNoValue}, {common[kBatchSizes], kNoValue}};
  for (Node& layer : builder.layers) {
    if (&layer != &builder.layers.front()) layer.inputs[kX] = builder.input();
    for (const ValueId input : layer.inputs) {
      if (!gradient_of.contains(input)) gradient_of[input] = graph.add_value();
      layer.outputs.push_back(gradient_of[input]);
    }
    layer.gradient_of = GradientOf{kInputs, kOutputs};
    layer.inputs.resize(kInputs + 2 * kOutputs, kNoValue);
    layer.inputs[kInputs + int{kSaved}] = builder.input();
  }

  constexpr int kOfOutputs = kInputs + int{kOutputs};
  ValueId dy = builder.input();
  for (int state = 0; state < builder.states; ++state) {
    const std::vector<ValueId> parts = builder.split(builder.input());
    for (std::size_t at = 0; at < parts.size(); ++at) {
      builder.layers[at].inputs[kOfOutputs + kFinalH + state] = parts[at];
    }
  }
  for (auto layer = builder.layers.rbegin(); layer != builder.layers.rend(); ++layer) {
    layer->inputs[kOfOutputs + kY] = std::exchange(dy, layer->outputs[kX]);
    graph.nodes.push_back(*layer);
  }

  for (int input = 0; input < std::ssize(common); ++input) {
    if (!wanted[input]) continue;
    const bool is_state = input >= kInitialH && input < kInitialH + builder.states;
    graph.outputs.push_back(is_state ? builder.join(input) : gradient_of[common[input]]);
  }
  remove_dead_nodes(graph);
  return std::move(graph);
}

}  // namespace recurra::python
