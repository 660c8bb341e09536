#pragma once

#include "kernels/simd/vector.h"

namespace recurra::RECURRA_ISA {

/// sums[row][group] += row_at(row) * column_at(group). The shorter side of the tile, or the columns
/// if kHoldsColumns, is held in registers, and the other streams past it.
template <class T, bool kHoldsColumns = false, int kRows, int kGroups, class Row, class Column>
[[gnu::always_inline]] inline void add_outer_product(Vec<T> (&sums)[kRows][kGroups],
                                                     const Row& row_at, const Column& column_at) {
  if constexpr (kHoldsColumns || kGroups <= kRows) {
    Vec<T> columns[kGroups];
#pragma GCC unroll 8
    for (int group = 0; group < kGroups; ++group) columns[group] = column_at(group);
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row) {
      const Vec<T> x = row_at(row);
#pragma GCC unroll 8
      for (int group = 0; group < kGroups; ++group) sums[row][group] += x * columns[group];
    }
  } else {
    Vec<T> xs[kRows];
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row) xs[row] = row_at(row);
#pragma GCC unroll 8
    for (int group = 0; group < kGroups; ++group) {
      const Vec<T> column = column_at(group);
#pragma GCC unroll 8
      for (int row = 0; row < kRows; ++row) sums[row][group] += xs[row] * column;
    }
  }
}

}  // namespace recurra::RECURRA_ISA
