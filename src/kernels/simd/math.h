#pragma once

// exp, sigmoid and tanh in float32, within a few ulp. They saturate cleanly, and NaN passes
// through.

#include "kernels/simd/vector.h"

namespace recurra::RECURRA_ISA {

/// Adding 1.5 * 2^23 rounds to an integer, which lands, with the exponent's bias, in the low bits.
inline constexpr float kExpRounder = 0x1.8p23F + 127;
/// ln 2 in two parts, the first short enough for its product with an exponent to be exact.
inline constexpr float kLn2High = 0.693359375F;
inline constexpr float kLn2Low = -2.12194440e-4F;

/// e^x as scale * (1 + fraction), with scale a power of two.
struct SplitExp {
  Floats scale;
  Floats fraction;
  /// The scale's logarithm to base two.
  Floats exponent;
};

/// The scale is right for x in [-88, 89]: 0 at the low end, and infinite from 88.38 up.
[[gnu::always_inline]] inline SplitExp split_exp(Floats x) {
  const Floats rounded = x * 1.44269504F + kExpRounder;
  const Floats n = rounded - kExpRounder;
  const Floats r = (x - n * kLn2High) - n * kLn2Low;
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

/// An exponential as scale * (even + odd) / (even - odd), which takes fewer instructions than a
/// polynomial. The activation's own division takes this one too.
struct RationalExp {
  Floats scale;
  Floats even;
  Floats odd;

  /// Of 2^n * e^(factor * rest), where `rounded` is n + kExpRounder, and the second exponent is at
  /// most ln(2) / 2 in size. odd / even is a minimax fit of the tanh of half of that.
  [[gnu::always_inline]] static RationalExp of(Floats rounded, Floats rest, double factor) {
    const Floats square = rest * rest;
    return {Floats(Vec<std::uint32_t>(rounded) << 23),
            square * static_cast<float>(0.19995701 * factor) + static_cast<float>(2 / factor),
            square * (rest * static_cast<float>(0.016645244 * factor * factor)) + rest};
  }
};

/// An activation before its division, so that a product of two takes only one. If that product's
/// `under` overflows, it is 0 in place of a number below 1e-28.
struct Quotient {
  Floats over;
  Floats under;

  [[gnu::always_inline]] Floats value() const { return over / under; }
  [[gnu::always_inline]] Quotient operator*(const Quotient& other) const {
    return {over * other.over, under * other.under};
  }
};

/// From e^-x.
[[gnu::always_inline]] inline Quotient sigmoid_from(const RationalExp& e) {
  const Floats under = e.even - e.odd;
  return {under, e.scale * (e.even + e.odd) + under};
}

[[gnu::always_inline]] inline Quotient sigmoid_quotient(Floats x) {
  const Floats bounded = clamped(x, -88.0F, 87.0F);
  const Floats rounded = kExpRounder - bounded * 1.44269504F;
  const Floats n = rounded - kExpRounder;
  return sigmoid_from(RationalExp::of(rounded, (bounded + n * kLn2High) + n * kLn2Low, -1));
}

[[gnu::always_inline]] inline Quotient tanh_quotient(Floats x) {
  // Of half of e^(2|x|). One part of ln 2 will do, as tanh flattens faster than its error grows.
  const Floats size = at_most(magnitude(x), splat(10.0F));
  const Floats rounded = size * 2.88539008F + (kExpRounder - 1);
  const Floats n = rounded - (kExpRounder - 1);
  const RationalExp e = RationalExp::of(rounded, size - n * 0.34657359F, 2);
  // Near 0 the scale is a half, and nothing cancels.
  const Floats excess = e.scale - 0.5F;
  const Floats sum = e.even + e.odd;
  return {Floats(Ints(excess * sum + e.odd) | (Ints(x) & INT32_MIN)), excess * sum + e.even};
}

[[gnu::always_inline]] inline Floats sigmoid(Floats x) { return sigmoid_quotient(x).value(); }
[[gnu::always_inline]] inline Floats tanh(Floats x) { return tanh_quotient(x).value(); }

}  // namespace recurra::RECURRA_ISA
