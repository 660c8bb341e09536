#pragma once

#include <cstdint>

namespace recurra {

/// Neighbouring windows along one axis that all have the same number of taps inside the input.
/// In each plane, output o and element i of the later axes join
///   y[o * inner + i]  and  x[o * step + tap * tap_stride + i].
struct PoolRun {
  std::int64_t planes;
  std::int64_t x_plane_stride;
  std::int64_t y_plane_stride;
  std::int64_t outputs;
  std::int64_t inner;
  std::int64_t step;
  std::int64_t taps;
  std::int64_t tap_stride;
  /// Sums are multiplied by this.
  double scale;
};

template <class T>
struct PoolKernels {
  using Kernel = void (*)(const PoolRun& run, const T* from, T* to);

  std::int64_t lanes;
  /// From x to y. NaN wins, and no taps give minus infinity.
  Kernel maximum;
  Kernel sum;
  /// The transpose of `sum`: from y, added to x.
  Kernel spread;
  /// The gradient of `maximum`: adds each of dy to dx at its window's first maximum in x.
  void (*route)(const PoolRun& run, const T* x, const T* dy, T* dx);
};

}  // namespace recurra
