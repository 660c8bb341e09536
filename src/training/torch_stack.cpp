#include "training/torch_stack.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "base/error.h"
#include "ir/traversal.h"
#include "session/session_impl.h"
#include "training/differentiate.h"

namespace recurra {
namespace {

/// The forward graph: a TorchCell for each layer. Its outputs are y and the final states.
class StackBuilder {
 public:
  StackBuilder(const TorchStack& stack, bool saves) : layers_(std::max(stack.layers, 1)) {
    ValueId x = input();
    const ValueId batch_sizes = input();
    std::vector<std::vector<ValueId>> initial(stack.mode == "LSTM" ? 2 : 1);
    for (std::vector<ValueId>& state : initial) state = split(input());
    finals.resize(initial.size());
    for (int layer = 0; layer < layers_; ++layer) {
      Node cell = {
          .type = "TorchCell",
          .inputs = {x, batch_sizes, kNoValue, kNoValue},
          .outputs = {graph.add_value(), kNoValue, kNoValue, saves ? graph.add_value() : kNoValue},
          .attributes = {{"mode", stack.mode},
                         {"directions", int64_t{stack.directions}},
                         {"batch_first", int64_t{stack.batch_first}}},
          .name = message(stack.mode, " layer ", layer),
          .domain = kEngineDomain};
      for (std::size_t state = 0; state < initial.size(); ++state) {
        cell.inputs[kInitialH + state] = initial[state][layer];
        cell.outputs[kFinalH + state] = finals[state].emplace_back(graph.add_value());
      }
      for (const bool runs : {true, stack.directions == 2}) {
        for (const bool has : {true, true, stack.bias, stack.bias, stack.projects}) {
          cell.inputs.push_back(runs && has ? input() : kNoValue);
        }
      }
      if (saves && layer > 0) saved.push_back(x);
      if (saves) saved.push_back(cell.outputs[kSaved]);
      x = cell.outputs[kY];
      graph.nodes.push_back(std::move(cell));
    }
    graph.outputs = {x};
    for (const std::vector<ValueId>& parts : finals) {
      graph.outputs.push_back(
          layers_ == 1 ? parts[0] : graph.add_node("Concat", parts, {{"axis", int64_t{0}}}));
    }
  }

  ValueId input() { return graph.inputs.emplace_back(graph.add_value()); }

  /// The states of all layers, as those of each.
  std::vector<ValueId> split(ValueId whole) {
    if (layers_ == 1) return {whole};
    std::vector<ValueId> parts(layers_);
    for (ValueId& part : parts) part = graph.add_value();
    graph.nodes.push_back({"Split", {whole}, parts, {{"num_outputs", int64_t{layers_}}}});
    return parts;
  }

  Graph graph;
  /// For h and c, each layer's final state.
  std::vector<std::vector<ValueId>> finals;
  /// The cells' outputs that their gradients read.
  std::vector<ValueId> saved;

 private:
  // Positions among a TorchCell's inputs and outputs.
  enum Input : std::uint8_t { kInitialH = 2 };
  enum Output : std::uint8_t { kY, kFinalH, kFinalC, kSaved };

  int layers_;
};

// Takes the forward cells out. Those of their outputs that are not inputs become absent.
void drop_forward_cells(Graph& graph) {
  std::vector<bool> gone(graph.values.size());
  const auto is_forward_cell = [](const Node& node) {
    return node.type == "TorchCell" && !node.gradient_of;
  };
  for (const Node& node : graph.nodes) {
    for (const ValueId output : node.outputs) {
      if (output != kNoValue && is_forward_cell(node)) gone[output] = true;
    }
  }
  for (const ValueId input : graph.inputs) gone[input] = false;
  std::erase_if(graph.nodes, is_forward_cell);
  for (Node& node : graph.nodes) {
    for (ValueId& input : node.inputs) {
      if (input != kNoValue && gone[input]) input = kNoValue;
    }
  }
  remove_dead_nodes(graph);
}

Session stack_session(Graph graph, const Options& options) {
  return Session(std::make_shared<Session::Impl>(std::move(graph), SessionOptions{options},
                                                 /*optimize=*/false));
}

}  // namespace

StackPass StackPass::forward(const TorchStack& stack, bool saves, const Options& options) {
  StackBuilder builder(stack, saves);
  Graph& graph = builder.graph;
  graph.outputs.insert(graph.outputs.end(), builder.saved.begin(), builder.saved.end());
  return StackPass(stack_session(std::move(graph), options));
}

StackPass StackPass::backward(const TorchStack& stack, const std::vector<bool>& wanted,
                              const Options& options) {
  StackBuilder builder(stack, true);
  Graph& graph = builder.graph;
  if (wanted.size() != graph.inputs.size()) {
    fail("The layers have ", graph.inputs.size(), " inputs, not ", wanted.size(),
         ". Keep each weight.");
  }
  // The cells must stay as the forward pass had them, for what it saved to fit.
  Differentiation request = {.optimize = false};
  for (std::size_t index = 0; index < wanted.size(); ++index) {
    if (wanted[index]) request.wanted.push_back(graph.inputs[index]);
  }
  graph.inputs.insert(graph.inputs.end(), builder.saved.begin(), builder.saved.end());
  request.seeds = {{graph.outputs[0], builder.input()}};
  for (const std::vector<ValueId>& state : builder.finals) {
    const std::vector<ValueId> gradients = builder.split(builder.input());
    for (std::size_t layer = 0; layer < state.size(); ++layer) {
      request.seeds.push_back({state[layer], gradients[layer]});
    }
  }
  graph.outputs.clear();
  differentiate(graph, request, make_settings(options));
  drop_forward_cells(graph);
  return StackPass(stack_session(std::move(graph), options));
}

std::vector<Tensor> StackPass::run(std::span<const Tensor> inputs,
                                   std::span<const Tensor> outputs) const {
  if (inputs.size() != session_.inputs().size() || outputs.size() > session_.outputs().size()) {
    fail("The layers were given ", inputs.size(), " inputs and ", outputs.size(), " outputs. Give ",
         session_.inputs().size(), ", and at most ", session_.outputs().size(), ".");
  }
  std::vector<Tensor> made(session_.outputs().size() - outputs.size());
  const auto sink = [&](int index, const TensorType& type) {
    if (std::cmp_greater_equal(index, outputs.size())) {
      return (made[index - outputs.size()] = Tensor(type.dtype, type.shape)).raw();
    }
    const Tensor& tensor = outputs[index];
    if (TensorType{tensor.dtype(), tensor.shape()} != type) {
      fail("The weights give a result of shape ", type.shape, ", but the layer's sizes call for ",
           tensor.shape(), ". Keep each weight in the shape that the layer made it.");
    }
    return tensor.raw();
  };
  CallState call;
  session_.impl()->with_executor([&](Executor& executor) { executor.run(inputs, sink, call); });
  return made;
}

}  // namespace recurra
