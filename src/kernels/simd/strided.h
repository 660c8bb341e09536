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
  } else {
    return __builtin_shufflevector(load(from), load(from + kCount - 1),
                                   (2 * kLane + (2 * kLane < kCount ? 0 : 1))...);
  }
}

/// A store that the compiler cannot turn, with its loop, into a call of memset or memcpy, which
/// costs more than a short row does.
template <class T>
[[gnu::always_inline]] inline void store_apart(T* to, Vec<T> value) {
  asm("" : "+r"(to));
  store(to, value);
}

}  // namespace recurra::RECURRA_ISA
