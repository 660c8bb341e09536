#pragma once

#include <vector>

#include "ir/graph.h"
#include "ops/plan_context.h"
#include "passes/autodiff.h"

namespace recurra {

/// The activations that the backward pass computes again; see passes/recompute.h.
struct Recomputation {
  /// The pass chooses. Otherwise they are those `marked`, but for those `kept`.
  bool automatic = false;
  std::vector<ValueId> marked = {};
  std::vector<ValueId> kept = {};
};

/// What is to be differentiated, and by what.
struct Differentiation {
  std::vector<Seed> seeds;
  /// Inputs, or values inside the graph.
  std::vector<ValueId> wanted;
  Recomputation recomputation = {};
  /// Turns on each Dropout that has no `training_mode` input.
  bool dropout = true;
  /// Without it the forward nodes stay as they are given, and none is simplified or fused.
  bool optimize = true;
};

/// Makes a forward graph into one for training, with every pass that serves that but `outline`,
/// which comes last. Its outputs stay, and the gradients of `request.wanted` follow them. Value ids
/// and inputs stay as they are.
void differentiate(Graph& graph, const Differentiation& request, const Settings& settings);

/// For each value, whether a gradient reaches it from `loss`.
std::vector<bool> find_reached(const Graph& graph, ValueId loss);

}  // namespace recurra
