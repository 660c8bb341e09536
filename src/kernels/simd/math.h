#pragma once

// exp, sigmoid and tanh in float32, within a few ulp. They saturate cleanly, and NaN passes
// through.

#include "kernels/simd/vector.h"

namespace recurra::RECURRA_ISA {

/// e^x as scale * (1 + fraction), with scale a power of two.
struct SplitExp {
  Floats scale;
  Floats fraction;
  /// The scale's logarithm to base two.
  Floats exponent;
};

/// The scale is right for x in [-88, 89]: 0 at the low end, and infinite from 88.38 up.
[[gnu::always_inline]] inline SplitExp split_exp(Floats x) {
  // Adding 1.5 * 2^23 rounds to an integer, which lands, with the exponent's bias, in the low bits.
  constexpr float kRounder = 0x1.8p23F + 127;
  const Floats rounded = x * 1.44269504F + kRounder;
  const Floats n = rounded - kRounder;
  // ln 2 in two parts, the first short enough for its product with n to be exact.
  const Floats r = (x - n * 0.693359375F) + n * 2.12194440e-4F;
  // A minimax fit of (e^r - 1 - r) / r^2 for |r| <= ln(2) / 2, in pairs for a short chain.
  const Floats r2 = r * r;
  const Floats low = r * 1.66665435e-1F + 4.99999982e-1F;
  const Floats high = (r * 8.36653815e-3F + 4.16672004e-2F) + r2 * 1.38825181e-3F;
  return {Floats(Vec<std::uint32_t>(rounded) << 23), r + r2 * (low + r2 * high), n};
}

[[gnu::always_inline]] inline Floats exp(Floats x) {
#if defined(__AVX512F__)
  const SplitExp e = split_exp(clamped(x, -104.0F, 89.0F));
  return _mm512_maskz_scalef_ps(0xffff, e.fraction + 1.0F, e.exponent);
#else
  const SplitExp e = split_exp(clamped(x, -88.0F, 89.0F));
  // Between 88.38 and 88.72 the scale, 2^128, overflows though the result does not.
  const Floats top = (e.fraction + 1.0F) * 0x1p127F * 2.0F;
  return e.scale > 0x1p127F ? top : (e.fraction + 1.0F) * e.scale;
#endif
}

[[gnu::always_inline]] inline Floats sigmoid(Floats x) {
  const SplitExp e = split_exp(clamped(-x, -88.0F, 88.0F));
  return 1.0F / (e.scale * e.fraction + (e.scale + 1.0F));
}

[[gnu::always_inline]] inline Floats tanh(Floats x) {
  // tanh |x| = m / (m + 2) with m = e^(2|x|) - 1, which keeps its accuracy near 0.
  const Floats size = magnitude(x);
  const SplitExp e = split_exp(at_most(size + size, splat(20.0F)));
  const Floats m = e.scale * e.fraction + (e.scale - 1.0F);
  return Floats(Ints(m / (m + 2.0F)) | (Ints(x) & INT32_MIN));
}

}  // namespace recurra::RECURRA_ISA
