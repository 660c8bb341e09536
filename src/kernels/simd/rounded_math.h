#pragma once

// float32 functions computed in float64 to about 1e-14 and rounded once, so that they give the
// correctly rounded result for all but about one input in ten million. NaN passes through.

#include "kernels/simd/vector.h"

namespace recurra::RECURRA_ISA {

/// As many lanes as Floats, in two registers.
using WideDoubles [[gnu::vector_size(2 * sizeof(Floats))]] = double;
using WideBits [[gnu::vector_size(2 * sizeof(Floats))]] = std::uint64_t;

/// e^x - offset, for |x| up to 700. An offset of 1 loses no accuracy near 0.
[[gnu::always_inline]] inline WideDoubles wide_exp(Floats narrow, double offset) {
  // Adding 1.5 * 2^52 rounds to an integer, which lands, with the exponent's bias, in the low bits.
  constexpr double kRounder = 0x1.8p52 + 1023;
  constexpr double kLn2 = 0x1.62e42fefa39efp-1;
  const auto x = __builtin_convertvector(narrow, WideDoubles);
  const WideDoubles rounded = x * (1 / kLn2) + kRounder;
  const WideDoubles r = x - (rounded - kRounder) * kLn2;
  // Taylor's series for (e^r - 1 - r) / r^2, in pairs for a short chain.
  const WideDoubles r2 = r * r;
  const WideDoubles r4 = r2 * r2;
  const WideDoubles low = (r * (1.0 / 6) + 0.5) + r2 * (r * (1.0 / 120) + 1.0 / 24);
  const WideDoubles mid = (r * (1.0 / 5040) + 1.0 / 720) + r2 * (r * (1.0 / 362880) + 1.0 / 40320);
  const WideDoubles high = r * (1.0 / 39916800) + 1.0 / 3628800;
  const auto scale = WideDoubles(WideBits(rounded) << 52);
  return scale * (r + r2 * (low + r4 * (mid + r4 * high))) + (scale - offset);
}

[[gnu::always_inline]] inline Floats rounded_exp(Floats x) {
  const Floats bounded = clamped(x, -110.0F, 90.0F);
  return __builtin_convertvector(wide_exp(bounded, 0), Floats);
}

[[gnu::always_inline]] inline Floats rounded_tanh(Floats x) {
  const Floats size = magnitude(x);
  const WideDoubles m = wide_exp(at_most(size + size, splat(40.0F)), 1);
  return Floats(Ints(__builtin_convertvector(m / (m + 2.0), Floats)) | (Ints(x) & INT32_MIN));
}

}  // namespace recurra::RECURRA_ISA
