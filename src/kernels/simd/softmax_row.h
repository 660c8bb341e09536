#pragma once

// What Softmax and the losses over classes both need of a row of scores, which is not empty.

#include "kernels/simd/fold.h"

namespace recurra::RECURRA_ISA {

/// The largest score. A NaN may be missed here, but reaches the sum of the weights.
inline float peak_of(const float* x, int64_t length) {
  return fold_run(
      x, length, -kInfinity, [](auto a, auto b) { return at_least(a, b); }, Unchanged{});
}

/// e^x for x <= 0, which cannot overflow.
inline Floats decay(Floats x) {
  const SplitExp e = split_exp(at_least(x, splat(-88.0F)));
  return (e.fraction + 1.0F) * e.scale;
}

/// The sum of e^(x - peak), less the peak's own 1, which would round small weights away.
inline float weight_beyond_peak(const float* x, int64_t length, float peak) {
  const auto if_peak = [peak](Floats value) { return value == peak ? splat(1.0F) : Floats{}; };
  const auto unless_peak = [=](Floats value) { return decay(value - peak) - if_peak(value); };
  return fold_run(x, length, 0.0F, FoldSum{}, unless_peak) +
         (fold_run(x, length, 0.0F, FoldSum{}, if_peak) - 1);
}

}  // namespace recurra::RECURRA_ISA
