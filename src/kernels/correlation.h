#pragma once

#include <cstdint>

namespace recurra {

/// sums[tap] = the sum over batch items, rows and columns of
///   y[item][row][column] * x[item][row][column * stride + tap * dilation].
struct Correlation {
  const float* x;
  std::int64_t x_item_stride;
  std::int64_t x_row_stride;
  const float* y;
  std::int64_t y_item_stride;
  std::int64_t items;
  std::int64_t rows;
  /// At least a vector. The rows of y are this far apart.
  std::int64_t columns;
  /// 1 or 2.
  std::int64_t stride;
  std::int64_t dilation;
  std::int64_t taps;
  float* sums;
};

struct CorrelationKernels {
  void (*correlate)(const Correlation& correlation);
};

}  // namespace recurra
