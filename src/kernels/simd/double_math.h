#pragma once

// exp and the activations in float64, within a few ulp. NaN passes through.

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

}  // namespace recurra::RECURRA_ISA
