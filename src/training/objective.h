#pragma once

#include <span>
#include <string>
#include <vector>

#include "ir/graph.h"
#include "recurra/trainer.h"

namespace recurra {

struct LossValues {
  ValueId loss;
  /// What a mean divides by.
  ValueId terms;
};

/// Throws if a loss is unknown, or is given an option that it does not take.
void check_losses(const TrainerOptions& options);

/// The tensors that the losses read, in order. An empty name stands for the first output.
std::vector<std::string> judged_names(const TrainerOptions& options);

/// Whether the loss is the sum of its terms, and not their mean.
bool sums_terms(const TrainerOptions& options);

/// Whether it sets an option of huber, quantile, gaussian_nll or bce_with_logits.
bool has_term_options(const LossOptions& options);

/// Appends the loss of the values that `judged_names` names, and inputs for the target.
LossValues append_loss(Graph& graph, std::span<const ValueId> judged,
                       const TrainerOptions& options);

/// Appends what those inputs take.
void append_target(const TrainerOptions& options, const Target& target,
                   std::vector<Tensor>& inputs);

/// Throws if the target has a part that no loss takes, or lacks one that a loss needs.
void check_target(const TrainerOptions& options, const Target& target);

}  // namespace recurra
