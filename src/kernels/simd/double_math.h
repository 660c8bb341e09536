#pragma once

// exp and the activations in float64, within a few ulp, and what float32 needs that for. NaN passes
// through.

#include "kernels/simd/math.h"

namespace recurra::RECURRA_ISA {

/// exp(x) is (1 + rest) * power, for x from -708 to 709.4.
struct DoubleExp {
  Vec<double> rest;
  Vec<double> power;

  [[gnu::always_inline]] explicit DoubleExp(Vec<double> x) {
    // The sum's low bits are the biased exponent of the nearest power of two.
    constexpr double kShift = 0x1.8p52 + 1023;
    const Vec<double> shifted = x * 0x1.71547652b82fep0 + kShift;
    const Vec<double> twos = shifted - kShift;
    const Vec<double> r = x - twos * 0x1.62e42fee00000p-1 - twos * 0x1.a39ef35793c76p-33;
    // Taylor's series to the 13th power, as two chains.
    const Vec<double> square = r * r;
    Vec<double> even = splat(1.0 / 479001600);
    Vec<double> odd = splat(1.0 / 6227020800);
    constexpr double kFactorials[][2] = {
        {3628800, 39916800}, {40320, 362880}, {720, 5040}, {24, 120}, {2, 6}};
    for_each_index<5>([&](int term) RECURRA_INLINE_LAMBDA {
      even = even * square + 1 / kFactorials[term][0];
      odd = odd * square + 1 / kFactorials[term][1];
    });
    rest = r + square * (even + r * odd);
    power = Vec<double>(Vec<std::uint64_t>(shifted) << 52);
  }
};

[[gnu::noinline]] inline Vec<double> double_exp(Vec<double> x) {
  const Vec<double> inside = clamped(x, -708.0, 709.0);
  const DoubleExp e(inside);
  Vec<double> y = (1 + e.rest) * e.power;
  const auto outside = inside != x;
  if (sum_lanes<int64_t>(Vec<int64_t>(outside)) == 0) return y;
  for (int lane = 0; lane < kLanesOf<double>; ++lane) {
    if (outside[lane] != 0) y[lane] = __builtin_exp(x[lane]);
  }
  return y;
}

[[gnu::noinline]] inline Vec<double> double_sigmoid(Vec<double> x) {
  const DoubleExp e(clamped(-x, -708.0, 709.4));
  return 1 / (1 + (1 + e.rest) * e.power);
}

[[gnu::noinline]] inline Vec<double> double_tanh(Vec<double> x) {
  using Bits = Vec<std::uint64_t>;
  const Bits sign = Bits(x) & (std::uint64_t{1} << 63);
  const DoubleExp e(2 * at_most(Vec<double>(Bits(x) ^ sign), splat(20.0)));
  const Vec<double> expm1 = e.rest * e.power + (e.power - 1);
  return Vec<double>(Bits(expm1 / (expm1 + 2)) | sign);
}

/// x ^ y in float32, rounded from a result of some 40 bits. Negative, infinite and NaN arguments go
/// to libm.
[[gnu::noinline]] inline Floats power(Floats x, Floats y) {
  using Half [[gnu::vector_size(kVectorBytes / 2)]] = float;
  // x = 2^n * m, with m between sqrt(1/2) and sqrt(2). Zero gets an n that no y makes up for.
  constexpr int32_t kSqrtHalfBits = 0x3f3504f3;
  const Ints offset = Ints(magnitude(x)) - kSqrtHalfBits;
  const Floats lowest = splat(-0x1p127F);
  const Floats given[] = {x == 0.0F ? lowest : __builtin_convertvector(offset >> 23, Floats),
                          Floats((offset & 0x7fffff) + kSqrtHalfBits), y};
  Half parts[3][2];
  __builtin_memcpy(parts, given, sizeof given);
  Half halves[2];
  for_each_index<2>([&](int half) RECURRA_INLINE_LAMBDA {
    const auto wide = [&](int part) RECURRA_INLINE_LAMBDA {
      Vec<double> lanes;
      for_each_index<kLanesOf<double>>(
          [&](int lane) RECURRA_INLINE_LAMBDA { lanes[lane] = parts[part][half][lane]; });
      return lanes;
    };
    // log m = 2 atanh(s), a series in s^2.
    const Vec<double> s = (wide(1) - 1) / (wide(1) + 1);
    const Vec<double> z = s * s;
    const Vec<double> w = z * z;
    const Vec<double> even = 2 + w * (2.0 / 5 + w * (2.0 / 9 + w * (2.0 / 13)));
    const Vec<double> odd = 2.0 / 3 + w * (2.0 / 7 + w * (2.0 / 11 + w * (2.0 / 15)));
    const Vec<double> logarithm = wide(0) * 0x1.62e42fefa39efp-1 + s * (even + z * odd);
    const DoubleExp e(clamped(logarithm * wide(2), -200.0, 200.0));
    halves[half] = __builtin_convertvector(e.rest * e.power + e.power, Half);
  });
  Floats result = load_halves(reinterpret_cast<const float*>(&halves[0]),
                              reinterpret_cast<const float*>(&halves[1]));
  const Ints is_special = (Vec<std::uint32_t>(x) >= 0x7f800000) |
                          (Ints(magnitude(y)) >= 0x7f800000) |
                          ((x == 0.0F) & (magnitude(y) < 0x1p-100F));
  if (sum_lanes<int32_t>(is_special) == 0) return result;
  for (int lane = 0; lane < kLanes; ++lane) {
    if (is_special[lane] != 0) result[lane] = __builtin_powf(x[lane], y[lane]);
  }
  return result;
}

}  // namespace recurra::RECURRA_ISA
