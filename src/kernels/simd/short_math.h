#pragma once

// Sigmoid and tanh with the shortest chain of dependent instructions, for a caller that can scale
// their arguments beforehand, as a cell can in its weights. They are as accurate as those of
// math.h, saturate cleanly, and pass NaN through.

#include "kernels/simd/math.h"

namespace recurra::RECURRA_ISA {

/// What each function's argument must have been multiplied by.
inline constexpr double kSigmoidScale = -1.4426950408889634;
inline constexpr double kTanhScale = 2.8853900817779268;

/// For t in [-126, 127].
[[gnu::always_inline]] inline RationalExp power_of_two(Floats t) {
  const Floats rounded = t + kExpRounder;
  return RationalExp::of(rounded, t - (rounded - kExpRounder), 0.6931471805599453);
}

[[gnu::always_inline]] inline Floats sigmoid_of_scaled(Floats t) {
  return sigmoid_from(power_of_two(clamped(t, -126.0F, 126.0F))).value();
}

/// factor * tanh. The factor joins beside the chain, and so costs no time.
[[gnu::always_inline]] inline Floats tanh_of_scaled(Floats t, Floats factor = splat(1.0F)) {
  const RationalExp p = power_of_two(clamped(t, -30.0F, 30.0F));
  // Near 0 the scale is 1, and nothing cancels.
  const Floats less = p.scale - 1.0F;
  const Floats more = p.scale + 1.0F;
  return ((more * factor) * p.odd + (less * factor) * p.even) / (less * p.odd + more * p.even);
}

}  // namespace recurra::RECURRA_ISA
