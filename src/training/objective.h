#pragma once

#include "ir/graph.h"
#include "recurra/trainer.h"

namespace recurra {

struct LossValues {
  ValueId loss;
  /// What a mean divides by.
  ValueId terms;
};

/// Throws if the loss is unknown, or is given an option that it does not take.
void check_loss(const LossOptions& options);

/// Appends the loss of `judged`, and an input for each member of Target, in order.
LossValues append_loss(Graph& graph, ValueId judged, const LossOptions& options);

/// Throws if the target has a part that the loss does not take, or lacks one that it needs.
void check_target(const LossOptions& options, const Target& target);

}  // namespace recurra
