#pragma once

// Sigmoid and tanh with the shortest chain of dependent instructions, for a caller that can scale
// their arguments beforehand, as a cell can in its weights. They are as accurate as those of
// math.h, saturate cleanly, and pass NaN through.

#include "kernels/simd/vector.h"

namespace recurra::RECURRA_ISA {

/// What each function's argument must have been multiplied by.
inline constexpr double kSigmoidScale = -1.4426950408889634;
inline constexpr double kTanhScale = 2.8853900817779268;

/// 2^t as scale * (even + odd) / (even - odd). The activation's own division takes this one too.
struct PowerOfTwo {
  Floats scale;
  Floats even;
  Floats odd;
};

/// For t in [-126, 127].
[[gnu::always_inline]] inline PowerOfTwo power_of_two(Floats t) {
  // Adding 1.5 * 2^23 rounds to an integer, which lands, with the exponent's bias, in the low bits.
  constexpr float kRounder = 0x1.8p23F + 127;
  const Floats rounded = t + kRounder;
  const Floats f = t - (rounded - kRounder);
  // odd / even is a minimax fit of tanh(f * ln(2) / 2) for |f| <= 1/2.
  const Floats square = f * f;
  return {Floats(Vec<std::uint32_t>(rounded) << 23), square * 0.13859964F + 2.88539008F,
          square * (f * 7.99726e-3F) + f};
}

[[gnu::always_inline]] inline Floats sigmoid_of_scaled(Floats t) {
  const PowerOfTwo p = power_of_two(clamped(t, -126.0F, 126.0F));
  const Floats under = p.even - p.odd;
  return under / (p.scale * (p.even + p.odd) + under);
}

/// factor * tanh. The factor joins beside the chain, and so costs no time.
[[gnu::always_inline]] inline Floats tanh_of_scaled(Floats t, Floats factor = splat(1.0F)) {
  const PowerOfTwo p = power_of_two(clamped(t, -30.0F, 30.0F));
  // Near 0 the scale is 1, and nothing cancels.
  const Floats less = p.scale - 1.0F;
  const Floats more = p.scale + 1.0F;
  return ((more * factor) * p.odd + (less * factor) * p.even) / (less * p.odd + more * p.even);
}

}  // namespace recurra::RECURRA_ISA
