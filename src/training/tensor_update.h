#pragma once

// Each update rule, as calls of the kernels.

#include <span>

#include "training/optimizer.h"

namespace recurra {

/// One thread's share of a tensor's update. The state has its moments, and counts this step.
struct TensorUpdate {
  const UpdateRule& rule;
  const Optimizer::State& state;
  const Tensor& weight;
  /// float32 for a float16 weight.
  const Tensor& gradient;
  /// The rule would change nothing outside these.
  const BlockSet& blocks;
  int64_t begin, end;
};

/// The sums of squares of a share's weights, and of the directions that they move against.
struct TrustNorms {
  double weights = 0;
  double directions = 0;
};

int moments_needed(const UpdateRule& rule);
/// Whether the rule changes nothing of an element whose gradient and moments are zeros.
bool rests_at_zero(const UpdateRule& rule);

/// Updates the moments from `gradient_scale` times the gradient, and the weights from them. LAMB
/// needs the whole tensor's norms before a weight moves: it writes its directions over the gradient
/// instead, and gives their norms.
TrustNorms begin_update(const TensorUpdate& share, double gradient_scale);
/// Moves the weights. `norms` are those of all the tensor's shares.
void finish_lamb(const TensorUpdate& share, std::span<const TrustNorms> norms);

}  // namespace recurra
