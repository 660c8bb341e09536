#pragma once

#include "base/parallel.h"
#include "kernels/gemm.h"

namespace recurra {

/// GemmKernels::pack, by as many of `threads` as it can keep busy. More than one need kernels that
/// keep each group of columns to itself, as those for float32 and float64 weights do.
template <class T>
void pack_on_threads(const GemmKernels<T>& gemm, Matrix<T> b, std::int64_t depth,
                     std::int64_t columns, T* packed, int threads) {
  constexpr double kMultiplyAddsPerElement = 12;
  threads = useful_threads(threads, kMultiplyAddsPerElement * static_cast<double>(depth * columns));
  if (threads == 1) return gemm.pack(b, depth, columns, packed);
  const std::int64_t group_stride = gemm.panels(packed, depth).group_stride;
  parallel_ranges(threads, columns, 4 * gemm.lanes, [&](std::int64_t begin, std::int64_t end) {
    gemm.pack({b.data + begin * b.column_stride, b.row_stride, b.column_stride}, depth, end - begin,
              packed + begin / gemm.lanes * group_stride);
  });
}

}  // namespace recurra
