#pragma once

// The float32 functions that cells do without, within a few ulp. Infinities, signed zeros and NaN
// behave as in libm.

#include "kernels/simd/math.h"

namespace recurra::RECURRA_ISA {

inline constexpr float kInfinity = __builtin_inff();

[[gnu::always_inline]] inline Floats with_sign_of(Floats size, Floats sign) {
  return Floats(Ints(magnitude(size)) | (Ints(sign) & INT32_MIN));
}

/// The larger, or NaN if either is.
template <class V>
[[gnu::always_inline]] inline V larger(V a, V b) {
  return b != b ? b : at_least(a, b);  // NOLINT(misc-redundant-expression)
}
template <class V>
[[gnu::always_inline]] inline V smaller(V a, V b) {
  return b != b ? b : at_most(a, b);  // NOLINT(misc-redundant-expression)
}

[[gnu::always_inline]] inline Floats square_root(Floats x) {
#if defined(__AVX512F__)
  return _mm512_maskz_sqrt_ps(0xffff, x);
#elif defined(__AVX__) && RECURRA_VECTOR_BYTES == 32
  return _mm256_sqrt_ps(x);
#else
  for (int lane = 0; lane < kLanes; ++lane) x[lane] = __builtin_sqrtf(x[lane]);
  return x;
#endif
}

[[gnu::always_inline]] inline Floats round_to_even(Floats x) {
  // From 2^23 up every float is an integer, so adding it rounds.
  const Floats size = magnitude(x);
  return size < 0x1p23F ? with_sign_of((size + 0x1p23F) - 0x1p23F, x) : x;
}

[[gnu::always_inline]] inline Floats round_down(Floats x) {
  const Floats nearest = round_to_even(x);
  return nearest > x ? nearest - 1.0F : nearest;
}

[[gnu::always_inline]] inline Floats expm1(Floats x) {
  const SplitExp e = split_exp(clamped(x, -20.0F, 89.0F));
  const Floats top = (e.fraction + 1.0F) * 0x1p127F * 2.0F;
  return with_sign_of(e.scale > 0x1p127F ? top : e.scale * e.fraction + (e.scale - 1.0F), x);
}

/// Takes a denormal for zero, as the engine does everywhere.
[[gnu::always_inline]] inline Floats log(Floats x) {
  // x = 2^n * (1 + f), with 1 + f between sqrt(1/2) and sqrt(2).
  constexpr int32_t kSqrtHalfBits = 0x3f3504f3;
  const Ints offset = Ints(magnitude(x)) - kSqrtHalfBits;
  const Floats n = __builtin_convertvector(offset >> 23, Floats);
  const Floats f = Floats((offset & 0x7fffff) + kSqrtHalfBits) - 1.0F;
  // log(1 + f) = 2 atanh(s), a series in s^2. Writing its first term as f - s f keeps f exact.
  const Floats s = f / (f + 2.0F);
  const Floats z = s * s;
  const Floats rest = z * (2.0F / 3 + z * (2.0F / 5 + z * (2.0F / 7 + z * (2.0F / 9))));
  const Floats result = n * 0.693359375F + (f - (s * (f - rest) + n * 2.12194440e-4F));
  const Floats outside = x < 0.0F ? splat(__builtin_nanf("")) : splat(-kInfinity);
  return x < 0x1p-126F ? outside : (x < kInfinity ? result : x);
}

[[gnu::always_inline]] inline Floats log1p(Floats x) {
  // The quotient gives back what rounding the sum lost.
  const Floats sum = x + 1.0F;
  const Floats lost = ((sum > 0.0F) & (sum < 0x1p24F)) != 0 ? (x - (sum - 1.0F)) / sum : Floats{};
  return with_sign_of(log(sum) + lost, x);
}

[[gnu::always_inline]] inline Floats softplus(Floats x) {
  // The series of `log` serves for all of 0 <= f <= 1, with two more terms.
  const Floats f = exp(-magnitude(x));
  const Floats s = f / (f + 2.0F);
  const Floats z = s * s;
  const Floats far = z * (2.0F / 9 + z * (2.0F / 11 + z * (2.0F / 13)));
  const Floats rest = z * (2.0F / 3 + z * (2.0F / 5 + z * (2.0F / 7 + far)));
  return at_least(x, Floats{}) + (f - s * (f - rest));
}

[[gnu::always_inline]] inline Floats erf(Floats x) {
  // Fits of erf(x) / x - 1 in x^2 below 1, and of log(erfc(x)) in x - 1 from 1 to 4.
  constexpr float kNear[] = {7.85368821e-05F, -8.01014725e-04F, 5.18832309e-03F, -2.68538099e-02F,
                             1.12835851e-01F, -3.76126258e-01F, 1.28379166e-01F};
  constexpr float kFar[] = {1.66742012e-04F,  -1.76074482e-03F, 9.81098987e-03F, -4.14588238e-02F,
                            -8.43127478e-01F, -2.63896615e+00F, -1.84960552e+00F};
  const Floats size = at_most(magnitude(x), splat(4.0F));
  Floats near = splat(kNear[0]);
  Floats far = splat(kFar[0]);
#pragma GCC unroll 8
  for (int i = 1; i < 7; ++i) {
    near = near * (size * size) + kNear[i];
    far = far * (size - 1.0F) + kFar[i];
  }
  const SplitExp e = split_exp(far);
  return with_sign_of(size < 1.0F ? size * (near + 1.0F) : (1.0F - e.scale) - e.scale * e.fraction,
                      x);
}

/// The sine, or the cosine.
template <bool kCosine>
[[gnu::always_inline]] inline Floats sine(Floats x) {
  using Doubles [[gnu::vector_size(2 * kVectorBytes)]] = double;
  // |x| = n * pi + r, for a whole n, or for the cosine a whole n less a half. Pi is in two parts,
  // the first short enough for an exact product with an n of 21 bits.
  constexpr float kLargest = 0x1p20F;
  constexpr float kRounder = 0x1.8p23F;
  const Floats size = magnitude(x);
  const Doubles wide = __builtin_convertvector(size, Doubles);
  const Floats rounded = __builtin_convertvector(
      wide * 0.3183098861837907 + (kRounder + (kCosine ? 0.5 : 0.0)), Floats);
  const Doubles n = __builtin_convertvector(rounded - kRounder - (kCosine ? 0.5F : 0.0F), Doubles);
  const Floats r =
      __builtin_convertvector((wide - n * 0x1.921fb544p1) - n * 0x1.0b4611a626331p-33, Floats);
  // A fit of (sin(r) / r - 1) / r^2 in r^2.
  const Floats z = r * r;
  const Floats rest =
      z * (-1.66666595e-01F + z * (8.33306455e-03F + z * (-1.98094702e-04F + z * 2.60547004e-06F)));
  const Ints odd = Ints(Vec<std::uint32_t>(rounded) << 31);
  Floats y = Floats(Ints(clamped(r * rest + r, -1.0F, 1.0F)) ^ odd ^
                    (kCosine ? Ints{} : Ints(x) & INT32_MIN));
  if (sum_lanes<int32_t>(size > kLargest) == 0) return y;
  for (int lane = 0; lane < kLanes; ++lane) {
    if (size[lane] > kLargest)
      y[lane] = kCosine ? __builtin_cosf(x[lane]) : __builtin_sinf(x[lane]);
  }
  return y;
}

}  // namespace recurra::RECURRA_ISA
