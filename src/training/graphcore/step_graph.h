#pragma once

#include <cstddef>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "ir/graph.h"
#include "ops/plan_context.h"
#include "recurra/session.h"
#include "training/graphcore/spec.h"

namespace recurra {

using TypesByName = std::map<std::string, TensorType, std::less<>>;

/// The graph that one run of a step executes, after all passes.
///   inputs   the feeds, the weights that change, then when training the loss's gradient
///   outputs  the new values of the carried weights, the anchors, then the gradients of `trained`
struct StepGraph {
  Graph graph;
  std::vector<TensorType> input_types;
  std::vector<std::string> feeds;
  std::vector<std::string> variables;
  std::vector<std::string> trained;
  /// For each anchor among the outputs, its position in the spec. Gradients come last.
  std::vector<int> anchors;
  /// The positions of the anchors that are weights, and so no outputs.
  std::vector<int> weight_anchors;
  /// The model's own tensors, but for those whose shapes depend on data and are no anchors.
  TypesByName types;
};

/// The engine's settings under `popart` and `poptorch`.
Settings graphcore_settings();

/// The type of each of a serialized model's tensors that has one before it runs. Its inputs must
/// declare whole shapes.
TypesByName named_types(std::span<const std::byte> model);

/// `weights` gives the values of some of the graph's inputs; the others are feeds. Weights that no
/// step changes become constants.
StepGraph make_step_graph(Graph graph, const Feeds& weights, const BatchLoopSpec& spec,
                          const Settings& settings);

}  // namespace recurra
