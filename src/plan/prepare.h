#pragma once

#include <span>
#include <vector>

#include "ir/graph.h"
#include "ops/plan_context.h"

namespace recurra {

/// `simplify`, with the executor doing the arithmetic.
void simplify(Graph& graph, const Settings& settings);

struct Preparation {
  /// Random ops may draw other numbers than their seeds say.
  bool trains = false;
  /// Types that the inputs may have, for a graph whose declarations do not bind.
  std::span<const TensorType> example = {};
};

/// Simplifies the graph, and makes each recurrence a Scan or a cell; see
/// passes/loops/forms/forms.h. Keeps the graph differentiable.
void prepare(Graph& graph, const Settings& settings, const Preparation& how = {});

// The parts of that which a stream needs before it is cut into chunks, for a simplified graph.
void convert_loops(Graph& graph, const Settings& settings);
/// `frames` is the declared length of time, or -1. False if the graph has nothing to roll up.
bool roll_up_for_stream(Graph& graph, int64_t frames, const Settings& settings);

/// The fusions, whose ops have no gradients, for a graph that has been simplified. If `outline` is
/// to follow, stacked cells stay apart, for it to find.
void optimize_for_inference(Graph& graph, const Settings& settings, bool before_outline = false);

/// The type of every value for inputs of these types, found by planning: nothing runs. A value
/// that nothing reads has one too. From the first shape or branch that depends on data onwards,
/// the element types are undefined. Throws what a call with such inputs would.
std::vector<TensorType> infer_types(const Graph& graph, std::span<const TensorType> inputs,
                                    const Settings& settings);

/// Runs a graph once, as it is.
std::vector<Tensor> evaluate(Graph graph, std::span<const Tensor> inputs, const Settings& settings);
/// The types of the graph's outputs for inputs of zeros: for where `infer_types` stops.
std::vector<TensorType> observe_output_types(Graph graph, std::span<const TensorType> inputs,
                                             const Settings& settings);

/// An input that the engine makes up, such as a first state. Throws if it would pass the limit on
/// a tensor's size.
Tensor zeros_within(const TensorType& type, const Limits& limits);

}  // namespace recurra
