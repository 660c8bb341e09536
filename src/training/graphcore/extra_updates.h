#pragma once

#include <cstdint>

#include "training/optimizer.h"

namespace recurra {

/// The updates that PopART and PopTorch have besides Optimizer's own.
enum class ExtraUpdate : std::uint8_t { kNone, kAdaMax, kLamb, kRmsProp };

/// The extra updates read Adam's settings; for RMSprop `beta1` is the momentum and `beta2` the
/// smoothing constant.
struct WeightRule : UpdateRule {
  /// LAMB counts a weight's norm as at most this. 0 turns its trust ratio off.
  double max_weight_norm = 10;
  /// RMSprop subtracts the squared mean of the gradient.
  bool centered = false;
};

/// Updates weight `index` of `optimizer`, and its state, from its gradient times `gradient_scale`.
void apply_extra_update(ExtraUpdate update, const WeightRule& rule, double gradient_scale,
                        Optimizer& optimizer, int index);

}  // namespace recurra
