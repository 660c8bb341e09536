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

/// Along both axes, a square of outputs of a filter of 3 by 3 takes a larger square of products, at
/// these points and at infinity. They round less than 1 and 2 would.
inline constexpr int kSquareOutputs = 4;
inline constexpr int kSquareInputs = 6;
inline constexpr double kSquarePoints[kSquareInputs - 1] = {0, 0.625, -0.625, 1.5, -1.5};

/// The outputs of a square that lie inside y.
struct WinogradSquare {
  std::int64_t offset;
  std::int64_t rows;
  std::int64_t row_stride;
  std::int64_t columns;
  std::int64_t column_stride;
};

struct WinogradKernels {
  void (*to_tiles)(const WinogradRow& row, const float* x, float* tiles);
  /// Writes `block.y`, with the block's bias, residual and activation. The step is 4 to 6.
  void (*from_tiles)(const WinogradRow& row, const float* tiles, const ConvBlock<float>& block);
  /// `inputs` leads to each position's channels, row by row: at least a vector of them.
  void (*to_square)(const float* const* inputs, std::int64_t channels, float* products,
                    std::int64_t product_stride);
  /// As `from_tiles`, for `block.outputs` channels.
  void (*from_square)(const float* products, std::int64_t product_stride,
                      const WinogradSquare& square, const ConvBlock<float>& block);
};

}  // namespace recurra
