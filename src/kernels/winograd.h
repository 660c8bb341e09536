#pragma once

// Winograd's minimal filtering along one axis: `step` neighbouring outputs of a filter of
// 9 - step taps take 8 products, at the points below and at infinity.

#include <cstdint>

#include "kernels/convolution.h"

namespace recurra {

inline constexpr int kWinogradProducts = 8;
inline constexpr double kWinogradPoints[kWinogradProducts - 1] = {0, 1, -1, 2, -2, 0.5, -0.5};

/// A row of positions with their channels last, and its tiles, each [products][channels].
struct WinogradRow {
  std::int64_t width;
  std::int64_t column_stride;
  /// At least a vector of them.
  std::int64_t channels;
  /// Tile t starts at column first + t * step, which may lie outside the row.
  std::int64_t first;
  std::int64_t step;
  std::int64_t first_tile;
  std::int64_t end_tile;
  std::int64_t tile_stride;
};

struct WinogradKernels {
  void (*to_tiles)(const WinogradRow& row, const float* x, float* tiles);
  /// Writes `block.y`, with the block's bias, residual and activation. The step is 4 to 6.
  void (*from_tiles)(const WinogradRow& row, const float* tiles, const ConvBlock<float>& block);
};

}  // namespace recurra
