#pragma once

// Loads and stores for windows that slide along a row.

#include "kernels/simd/vector.h"

namespace recurra::RECURRA_ISA {

/// from[0], from[2], from[4] and so on; touches nothing past the last of them.
template <class T, int... kLane>
[[gnu::always_inline]] inline Vec<T> load_alternate(const T* from) {
  constexpr int kCount = kLanesOf<T>;
  if constexpr (sizeof...(kLane) < kCount) {
    return load_alternate<T, kLane..., sizeof...(kLane)>(from);
  } else if constexpr (kVectorBytes == 32 && sizeof(T) == 4) {
    // Within halves, then in pairs: a permutation of single lanes across halves is slower.
    const auto pairs =
        Vec<double>(__builtin_shufflevector(load(from), load(from + 7), 0, 2, 9, 11, 4, 6, 13, 15));
    return Vec<T>(__builtin_shufflevector(pairs, pairs, 0, 2, 1, 3));
  } else {
    return __builtin_shufflevector(load(from), load(from + kCount - 1),
                                   (2 * kLane + (2 * kLane < kCount ? 0 : 1))...);
  }
}

/// from[0], from[4], from[8] and so on; touches nothing past the last of them.
template <class T, int... kLane>
[[gnu::always_inline]] inline Vec<T> load_every_fourth(const T* from) {
  constexpr int kCount = kLanesOf<T>;
  if constexpr (sizeof...(kLane) < kCount) {
    return load_every_fourth<T, kLane..., sizeof...(kLane)>(from);
  } else {
    return __builtin_shufflevector(load_alternate(from), load_alternate(from + 2 * kCount - 2),
                                   (2 * kLane + (2 * kLane < kCount ? 0 : 1))...);
  }
}

/// from[0], from[spacing] and so on. kSpacing is that, or 0 for any.
template <int kSpacing, class T>
[[gnu::always_inline]] inline Vec<T> load_spaced(const T* from, int64_t spacing) {
  if constexpr (kSpacing == 1) return load(from);
  if constexpr (kSpacing == 2) return load_alternate(from);
  if constexpr (kSpacing == 4) return load_every_fourth(from);
  Vec<T> value = {};
  for_each_index<kLanesOf<T>>([&](int lane)
                                  RECURRA_INLINE_LAMBDA { value[lane] = from[lane * spacing]; });
  return value;
}

/// A load into a register, which the compiler cannot repeat as an operand of each of its uses.
[[gnu::always_inline]] inline Floats load_once(const float* from) {
  Floats value = load(from);
#if defined(__AVX2__) && (RECURRA_VECTOR_BYTES == 32 || defined(__AVX512F__))
  asm("" : "+v"(value));
#endif
  return value;
}

/// The same pointer, which the compiler can no longer take apart.
template <class T>
[[gnu::always_inline]] inline T* opaque(T* pointer) {
  asm("" : "+r"(pointer));
  return pointer;
}

/// A store that the compiler cannot turn, with its loop, into a call of memset or memcpy, which
/// costs more than a short row does.
template <class T>
[[gnu::always_inline]] inline void store_apart(T* to, Vec<T> value) {
  store(opaque(to), value);
}

}  // namespace recurra::RECURRA_ISA
