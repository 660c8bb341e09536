#pragma once

// Folds a run of elements into one.

#include "kernels/simd/functions.h"

namespace recurra::RECURRA_ISA {

struct FoldSum {
  template <class V>
  [[gnu::always_inline]] V operator()(V a, V b) const {
    return a + b;
  }
};

struct FoldProduct {
  template <class V>
  [[gnu::always_inline]] V operator()(V a, V b) const {
    return a * b;
  }
};

struct FoldMax {
  template <class V>
  [[gnu::always_inline]] V operator()(V a, V b) const {
    return larger(a, b);
  }
};

struct FoldMin {
  template <class V>
  [[gnu::always_inline]] V operator()(V a, V b) const {
    return smaller(a, b);
  }
};

/// Lanes [kFirst, kFirst + kCount), as a narrower vector.
template <int kFirst, int kCount, int... kLane, class V>
[[gnu::always_inline]] inline auto some_lanes(V value) {
  if constexpr (sizeof...(kLane) < kCount) {
    return some_lanes<kFirst, kCount, kLane..., kFirst + sizeof...(kLane)>(value);
  } else {
    return __builtin_shufflevector(value, value, kLane...);
  }
}

/// Combines the lanes of a vector of `kBytes`, half with half.
template <class T, int kBytes = kVectorBytes, class V, class Fold>
[[gnu::always_inline]] inline T fold_lanes(V value, Fold fold) {
  constexpr int kHalf = kBytes / sizeof(T) / 2;
  if constexpr (kHalf == 1) {
    return fold(value[0], value[1]);
  } else {
    return fold_lanes<T, kBytes / 2>(
        fold(some_lanes<0, kHalf>(value), some_lanes<kHalf, kHalf>(value)), fold);
  }
}

template <class T>
[[gnu::always_inline]] inline Vec<T> lane_numbers() {
  Vec<T> numbers = {};
#pragma GCC unroll 16
  for (int lane = 0; lane < kLanesOf<T>; ++lane) numbers[lane] = static_cast<T>(lane);
  return numbers;
}

/// The longest run that is folded in one go.
template <class T>
inline constexpr int64_t kFoldBlock = int64_t{128} * kLanesOf<T>;

/// Folds map(x[i]), lane by lane, for a run of at least one element.
template <class T, class Fold, class Map>
[[gnu::always_inline]] inline Vec<T> fold_block(const T* x, int64_t count, T identity, Fold fold,
                                                Map map) {
  constexpr int64_t kStep = kLanesOf<T>;
  const Vec<T> none = splat(identity);
  if (count < kStep) {
    return lane_numbers<T>() < static_cast<T>(count) ? map(load_first(x, count)) : none;
  }
  Vec<T> total = map(load(x));
  int64_t i = kStep;
  if (count >= 4 * kStep) {
    Vec<T> second = map(load(x + kStep));
    Vec<T> third = map(load(x + 2 * kStep));
    Vec<T> fourth = map(load(x + 3 * kStep));
    for (i = 4 * kStep; i + 4 * kStep <= count; i += 4 * kStep) {
      total = fold(total, map(load(x + i)));
      second = fold(second, map(load(x + i + kStep)));
      third = fold(third, map(load(x + i + 2 * kStep)));
      fourth = fold(fourth, map(load(x + i + 3 * kStep)));
    }
    total = fold(fold(total, second), fold(third, fourth));
  }
  for (; i + kStep <= count; i += kStep) total = fold(total, map(load(x + i)));
  if (i == count) return total;
  const auto seen = static_cast<T>(kStep - count % kStep);
  return fold(total, lane_numbers<T>() < seen ? none : map(load(x + count - kStep)));
}

template <class T, class Fold, class Map>
[[gnu::noinline]] Vec<T> fold_halves(const T* x, int64_t count, T identity, Fold fold, Map map) {
  if (count <= kFoldBlock<T>) return fold_block(x, count, identity, fold, map);
  const int64_t half = (count / kFoldBlock<T> + 1) / 2 * kFoldBlock<T>;
  return fold(fold_halves(x, half, identity, fold, map),
              fold_halves(x + half, count - half, identity, fold, map));
}

template <class T, class Fold, class Map>
[[gnu::always_inline]] inline T fold_run(const T* x, int64_t count, T identity, Fold fold,
                                         Map map) {
  return fold_lanes<T>(count <= kFoldBlock<T> ? fold_block(x, count, identity, fold, map)
                                              : fold_halves(x, count, identity, fold, map),
                       fold);
}

struct Unchanged {
  template <class V>
  [[gnu::always_inline]] V operator()(V value) const {
    return value;
  }
};

}  // namespace recurra::RECURRA_ISA
