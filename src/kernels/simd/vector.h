#pragma once

// The vector type of the instruction set being compiled. Files in this folder are compiled once per
// set. They keep all their code in its namespace, and call no inline function or template from
// outside it (the standard library's included): the linker keeps one copy of such a function, and
// might pick the AVX-512 one for everyone.

#include <cstdint>

#include "kernels/isa.h"

#if defined(__SSE2__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

/// Defines a family's table, in namespace recurra: RECURRA_KERNEL_TABLE(Table, {.f = simd::f}).
#define RECURRA_KERNEL_TABLE(Table, ...)                      \
  template <>                                                 \
  const Table& kernel_table<Table, Isa::RECURRA_ISA_ENUM>() { \
    static constexpr Table kTable = __VA_ARGS__;              \
    return kTable;                                            \
  }

#define RECURRA_INLINE_LAMBDA __attribute__((always_inline))

namespace recurra::RECURRA_ISA {

using std::int32_t;
using std::int64_t;

inline constexpr int kVectorBytes = RECURRA_VECTOR_BYTES;
inline constexpr int kRegisters = RECURRA_VECTOR_REGISTERS;
/// The small library leaves out the kernels that only speed up a general one.
#ifdef RECURRA_INFERENCE_ONLY
inline constexpr bool kSavesRoom = true;
#else
inline constexpr bool kSavesRoom = false;
#endif
/// On x86-64 it holds several sets. The baseline, which few CPUs run, leaves out all that take much
/// code.
#ifdef __x86_64__
inline constexpr bool kIsCompact = kSavesRoom && kVectorBytes == 16;
#else
inline constexpr bool kIsCompact = false;
#endif

template <class T>
struct VectorOf {
  using Type [[gnu::vector_size(kVectorBytes)]] = T;
};
template <class T>
using Vec = typename VectorOf<T>::Type;
template <class T>
inline constexpr int kLanesOf = kVectorBytes / sizeof(T);

using Floats = Vec<float>;
using Ints = Vec<int32_t>;
inline constexpr int kLanes = kLanesOf<float>;

constexpr int64_t ceil_div(int64_t value, int64_t by) { return (value + by - 1) / by; }

/// At least `elements`, in an odd number of cache lines: rows so far apart fall in different sets.
template <class T>
constexpr int64_t odd_lines(int64_t elements) {
  constexpr int64_t kLine = 64 / sizeof(T);
  return (ceil_div(elements, kLine) | 1) * kLine;
}

/// Calls body(0) to body(kCount - 1), unrolled, so that arrays indexed by it stay in registers.
template <int kCount, class Body>
[[gnu::always_inline]] inline void for_each_index(const Body& body) {
#pragma GCC unroll 32
  for (int index = 0; index < kCount; ++index) body(index);
}

template <class T>
[[gnu::always_inline]] inline Vec<T> splat(T value) {
  return value - Vec<T>{};
}

template <class T>
[[gnu::always_inline]] inline Vec<T> load(const T* from) {
  Vec<T> value;
  __builtin_memcpy(&value, from, sizeof value);
  return value;
}

template <class T>
[[gnu::always_inline]] inline void store(T* to, Vec<T> value) {
  // A typed store: a memcpy could alias anything, and would make the compiler reload it all.
  using Unaligned [[gnu::vector_size(kVectorBytes), gnu::aligned(alignof(T))]] = T;
  *reinterpret_cast<Unaligned*>(to) = value;
}

#if defined(__AVX2__) && RECURRA_VECTOR_BYTES == 32
[[gnu::always_inline]] inline __m256i first_lanes(int64_t count) {
  return __m256i(Ints{0, 1, 2, 3, 4, 5, 6, 7} < static_cast<int32_t>(count));
}
#endif

/// The first `count` lanes, and zeros; touches no memory past them. `count` is 0 to the lanes.
template <class T>
[[gnu::always_inline]] inline Vec<T> load_first(const T* from, int64_t count) {
  if constexpr (sizeof(T) == 4) {
#if defined(__AVX512F__)
    return Vec<T>(_mm512_maskz_loadu_ps(static_cast<__mmask16>((1U << count) - 1), from));
#elif defined(__AVX2__) && RECURRA_VECTOR_BYTES == 32
    return Vec<T>(_mm256_maskload_ps(reinterpret_cast<const float*>(from), first_lanes(count)));
#endif
  }
  Vec<T> value = {};
  for (int lane = 0; lane < kLanesOf<T>; ++lane) {
    if (lane < count) value[lane] = from[lane];
  }
  return value;
}

/// Half a vector from each place.
template <int... kLane>
[[gnu::always_inline]] inline Floats load_halves(const float* low, const float* high) {
  if constexpr (sizeof...(kLane) < kLanes) {
    return load_halves<kLane..., sizeof...(kLane)>(low, high);
  } else {
    using Half [[gnu::vector_size(kVectorBytes / 2)]] = float;
    Half halves[2];
    __builtin_memcpy(&halves[0], low, sizeof(Half));
    __builtin_memcpy(&halves[1], high, sizeof(Half));
    return __builtin_shufflevector(halves[0], halves[1], kLane...);
  }
}

/// Stores the first `count` lanes, which are fewer than all.
template <class T>
[[gnu::always_inline]] inline void store_first(T* to, Vec<T> value, int64_t count) {
#if defined(__AVX512F__)
  if constexpr (sizeof(T) == 4) {
    _mm512_mask_storeu_ps(to, static_cast<__mmask16>((1U << count) - 1), __m512(value));
    return;
  }
#endif
  // In halving pieces: AVX2's masked store is microcoded on AMD's cores.
  T lanes[kLanesOf<T>];
  store(lanes, value);
  int64_t done = 0;
#pragma GCC unroll 8
  for (int piece = kLanesOf<T> / 2; piece > 0; piece /= 2) {
    if ((count & piece) != 0) {
      __builtin_memcpy(to + done, lanes + done, piece * sizeof(T));
      done += piece;
    }
  }
}

/// `count` lanes, or all if it is more.
template <class T>
[[gnu::always_inline]] inline Vec<T> load_up_to(const T* from, int64_t count) {
  return count >= kLanesOf<T> ? load(from) : load_first(from, count);
}

template <class T>
[[gnu::always_inline]] inline void store_up_to(T* to, Vec<T> value, int64_t count) {
  if (count >= kLanesOf<T>) {
    store(to, value);
  } else {
    store_first(to, value, count);
  }
}

/// For numbers and vectors. A NaN in `x` passes through.
template <class V>
[[gnu::always_inline]] inline V at_least(V x, V low) {
  return low > x ? low : x;
}
template <class V>
[[gnu::always_inline]] inline V at_most(V x, V high) {
  return high < x ? high : x;
}

// x86's minimum and maximum mean just that, but against a constant GCC compares and blends instead.
#if defined(__AVX512F__)
[[gnu::always_inline]] inline Floats at_least(Floats x, Floats low) {
  return _mm512_maskz_max_ps(0xffff, low, x);
}
[[gnu::always_inline]] inline Floats at_most(Floats x, Floats high) {
  return _mm512_maskz_min_ps(0xffff, high, x);
}
#elif defined(__AVX2__) && RECURRA_VECTOR_BYTES == 32
[[gnu::always_inline]] inline Floats at_least(Floats x, Floats low) {
  return _mm256_max_ps(low, x);
}
[[gnu::always_inline]] inline Floats at_most(Floats x, Floats high) {
  return _mm256_min_ps(high, x);
}
#elif defined(__SSE2__) && RECURRA_VECTOR_BYTES == 16
[[gnu::always_inline]] inline Floats at_least(Floats x, Floats low) { return _mm_max_ps(low, x); }
[[gnu::always_inline]] inline Floats at_most(Floats x, Floats high) { return _mm_min_ps(high, x); }
#endif

/// A NaN in `x` passes through.
template <class T>
[[gnu::always_inline]] inline Vec<T> clamped(Vec<T> x, T low, T high) {
  return at_most(at_least(x, splat(low)), splat(high));
}

[[gnu::always_inline]] inline Floats magnitude(Floats x) { return Floats(Ints(x) & INT32_MAX); }

/// Keeps the compiler from fusing a product with the sum that follows it.
template <class V>
[[gnu::always_inline]] inline V unfused(V product) {
#if defined(__AVX512F__) || (defined(__SSE2__) && RECURRA_VECTOR_BYTES < 64)
  asm("" : "+v"(product));
#elif defined(__aarch64__)
  asm("" : "+w"(product));
#else
  asm("" : "+m"(product));
#endif
  return product;
}

template <class T>
[[gnu::always_inline]] inline T sum_lanes(Vec<T> value) {
  T lanes[kLanesOf<T>];
  store(lanes, value);
#pragma GCC unroll 8
  for (int half = kLanesOf<T> / 2; half > 0; half /= 2) {
    for (int lane = 0; lane < half; ++lane) lanes[lane] += lanes[lane + half];
  }
  return lanes[0];
}

}  // namespace recurra::RECURRA_ISA

namespace recurra {
namespace simd = RECURRA_ISA;
}  // namespace recurra
