#pragma once

#include <utility>

#include "kernels/simd/vector.h"

namespace recurra::RECURRA_ISA {

/// Exchanges the odd blocks of `a` with the even blocks of `b`, for blocks of kBlock lanes.
template <int kBlock, class V, int... kLane>
[[gnu::always_inline]] inline void exchange_blocks(V& a, V& b,
                                                   std::integer_sequence<int, kLane...> /*lanes*/) {
  constexpr int kCount = sizeof...(kLane);
  const V low =
      __builtin_shufflevector(a, b, ((kLane & kBlock) != 0 ? kCount + kLane - kBlock : kLane)...);
  b = __builtin_shufflevector(a, b, ((kLane & kBlock) != 0 ? kCount + kLane : kLane + kBlock)...);
  a = low;
}

/// Transposes a square of vectors in place.
template <class T, int kBlock = kLanesOf<T> / 2>
[[gnu::always_inline]] inline void transpose(Vec<T> (&rows)[kLanesOf<T>]) {
#pragma GCC unroll 16
  for (int row = 0; row < kLanesOf<T>; ++row) {
    if ((row & kBlock) == 0) {
      exchange_blocks<kBlock>(rows[row], rows[row | kBlock],
                              std::make_integer_sequence<int, kLanesOf<T>>{});
    }
  }
  if constexpr (kBlock > 1) transpose<T, kBlock / 2>(rows);
}

/// Lane i is the fold of the lanes of vector i, half with half. The vectors are used up.
template <class T, int kBlock = kLanesOf<T> / 2, class Fold>
[[gnu::always_inline]] inline Vec<T> fold_each(Vec<T> (&rows)[kLanesOf<T>], Fold fold) {
#pragma GCC unroll 16
  for (int row = 0; row < kBlock; ++row) {
    exchange_blocks<kBlock>(rows[row], rows[row + kBlock],
                            std::make_integer_sequence<int, kLanesOf<T>>{});
    rows[row] = fold(rows[row], rows[row + kBlock]);
  }
  if constexpr (kBlock > 1) return fold_each<T, kBlock / 2>(rows, fold);
  return rows[0];
}

}  // namespace recurra::RECURRA_ISA
