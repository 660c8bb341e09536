#pragma once

#include <cstdint>

#include "recurra/tensor.h"

namespace recurra::math {

enum class Reduction : std::uint8_t { kSum, kProduct, kMax, kMin };

/// Reduces the first axis of `blocks` matrices [length, columns]. Both matrices and results have
/// rows of `width` elements, of which the first `columns` are touched. No size is zero.
struct ReduceJob {
  const void* in;
  void* out;
  std::int64_t blocks;
  std::int64_t length;
  std::int64_t columns;
  std::int64_t width;
  /// Divides each sum of floats.
  double divisor;
};

using ReduceKernel = void (*)(const ReduceJob& job);

struct ReduceKernels {
  /// For float32, float64, int64 and uint64. Long runs are halved again and again, so the rounding
  /// error of a sum grows with the logarithm of its length. NaN wins in a maximum or minimum.
  ReduceKernel (*find)(Reduction reduction, DType dtype);
  /// Running sums, totalled in double, down at least 8 adjacent columns of `rows` rows that are
  /// `step` apart. May be null.
  void (*running_sums)(const float* x, float* y, std::int64_t rows, std::int64_t step,
                       std::int64_t columns);
};

}  // namespace recurra::math
