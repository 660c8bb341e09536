#pragma once

// Rounds float32 to bytes, to the bit as ONNX's quantisation ops do.

#include "kernels/gemm.h"
#include "kernels/simd/vector.h"

namespace recurra::RECURRA_ISA {

/// Combines all lanes, by halves.
template <int kStep = kLanes / 2, int... kLane, class V, class Combine>
[[gnu::always_inline]] inline auto combine_lanes(V value, const Combine& combine) {
  if constexpr (kStep == 0) {
    return +value[0];
  } else if constexpr (sizeof...(kLane) < kLanes) {
    return combine_lanes<kStep, kLane..., sizeof...(kLane)>(value, combine);
  } else {
    const V other = __builtin_shufflevector(value, value, (kLane ^ kStep)...);
    return combine_lanes<kStep / 2>(combine(value, other), combine);
  }
}

[[gnu::always_inline]] inline int32_t add_lanes(Ints value) {
  return combine_lanes(value, [](Ints a, Ints b) RECURRA_INLINE_LAMBDA { return a + b; });
}

/// Adding this leaves the nearest integer, or the even one of two, in a float's low bits.
inline constexpr float kRounder = 0x1.8p23F;

/// See IntegerKernels::span.
inline ByteGrid span_grid(const float* from, int64_t stride, int64_t count) {
  // As integers, the bits of positive numbers are in order, with NaN beyond infinity.
  const auto larger = [](Ints a, Ints b) RECURRA_INLINE_LAMBDA { return a > b ? a : b; };
  Ints above = {};
  Ints below = {};
  const auto take = [&](Floats x) RECURRA_INLINE_LAMBDA {
    above = larger(above, Ints(x));
    below = larger(below, Ints(x) ^ INT32_MIN);
  };
  if (stride == 1) {
    int64_t k = 0;
    for (; k + kLanes <= count; k += kLanes) take(load(from + k));
    if (k < count) take(load_first(from + k, count - k));
  } else {
    for (int64_t k = 0; k < count; ++k) take(splat(from[k * stride]));
  }
  const auto high = __builtin_bit_cast(float, combine_lanes(above, larger));
  const auto low = __builtin_bit_cast(float, combine_lanes(below, larger));
  const float scale = (high / 2 + low / 2) / 127.5F;  // by halves, so that the sum cannot overflow
  if (__builtin_isfinite(scale) == 0) return {__builtin_nanf(""), 0};
  if (scale < 1e-36F) return {1, 0};
  return {scale, low / scale + kRounder - kRounder};
}

/// The bytes of the nearest points, less the grid's zero. NaN takes the lowest.
[[gnu::always_inline]] inline Ints steps_on_grid(Floats x, ByteGrid grid) {
  const Floats steps = at_most(at_least(splat(-grid.zero), x / grid.scale), splat(255 - grid.zero));
  return Ints(steps + kRounder) - __builtin_bit_cast(int32_t, kRounder);
}

/// Stores each lane's low bits. Lanes lie in the range of `Element`.
template <class Element>
[[gnu::always_inline]] inline void store_low_bits(void* to, Ints value, int64_t count = kLanes) {
#if defined(__SSE2__) && RECURRA_VECTOR_BYTES < 64
  // GCC would narrow them one by one.
#if RECURRA_VECTOR_BYTES == 32
  __m128i elements = _mm_packs_epi32(_mm256_castsi256_si128(__m256i(value)),
                                     _mm256_extracti128_si256(__m256i(value), 1));
#else
  __m128i elements = _mm_packs_epi32(__m128i(value), __m128i(value));
#endif
  if constexpr (sizeof(Element) == 1) {
    elements = static_cast<Element>(-1) < 0 ? _mm_packs_epi16(elements, elements)
                                            : _mm_packus_epi16(elements, elements);
  }
#else
  using Elements [[gnu::vector_size(kLanes * sizeof(Element))]] = Element;
  const auto elements = __builtin_convertvector(value, Elements);
#endif
  __builtin_memcpy(to, &elements, count * sizeof(Element));
}

inline void round_to_grid(const float* from, int64_t count, ByteGrid grid, std::uint8_t* to) {
  const auto zero = static_cast<int32_t>(grid.zero);
  int64_t k = 0;
  for (; k + kLanes <= count; k += kLanes)
    store_low_bits<std::uint8_t>(to + k, steps_on_grid(load(from + k), grid) + zero);
  if (k == count) return;
  const Ints last = steps_on_grid(load_first(from + k, count - k), grid);
  store_low_bits<std::uint8_t>(to + k, last + zero, count - k);
}

}  // namespace recurra::RECURRA_ISA
