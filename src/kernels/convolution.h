#pragma once

#include <cstdint>

namespace recurra {

/// What a convolution applies to its sums while they are in registers.
struct ConvActivation {
  enum Kind : std::uint8_t {
    kNone,
    kClamp,        ///< x held between a and b
    kLeaky,        ///< x times its channel's slope where it is negative
    kHardSigmoid,  ///< a * x + b held between 0 and 1
    kHardSwish,    ///< x times the same
  };
  Kind kind = kNone;
  float a = 0;
  float b = 0;
};

/// An output position: the offsets of its window in x and of its result in y.
struct Spot {
  std::int64_t x;
  std::int64_t y;
};

/// For each spot and output channel m,
///   y[spot.y, m] = activation(bias[m] + sum(weights[m, k] * x[spot.x + taps[k]]) + residual).
/// The offsets carry strides, dilations and input channels; none meets padding that is not stored.
template <class T>
struct ConvBlock {
  const T* x;
  const std::int64_t* taps;
  std::int64_t depth;
  const Spot* spots;
  std::int64_t spot_count;
  /// The first output channel's weight for the first of `taps`.
  const T* weights;
  std::int64_t weight_stride;
  /// The output channels of one group.
  std::int64_t outputs;
  /// Each may be null. The residual is laid out as y, and does not overlap it.
  const T* bias;
  const T* slopes;
  const T* residual;
  T* y;
  ConvActivation activation;

  // For `across_positions` alone.
  std::int64_t groups;
  std::int64_t x_group_stride;
  std::int64_t y_channel_stride;
  /// The lanes that are stored; x is read in whole vectors.
  std::int64_t lanes;
  /// Null, or room for depth * tile_vectors vectors, where a tile's inputs are gathered once.
  T* panel;
};

/// A second output row that shares inputs with that of a block. The block's taps are those of both:
/// the first row takes those before `shared_end`, and this one those from `shared_begin` on.
struct TwinRow {
  std::int64_t shared_begin;
  std::int64_t shared_end;
  /// This row's weight for an input comes this many before the first row's.
  std::int64_t weight_lag;
  std::int64_t y_offset;
};

/// Copies rows to a buffer in which every tap reads consecutive elements and padding is stored:
/// to[channel][row][i] = from[channel][row][start + i * stride], or 0 outside [0, width).
/// Up to one vector past the last row is overwritten.
template <class T>
struct RowStaging {
  const T* from;
  std::int64_t channels;
  std::int64_t channel_stride;
  std::int64_t rows;
  std::int64_t row_stride;
  std::int64_t width;
  std::int64_t start;
  std::int64_t stride;
  T* to;
  std::int64_t to_channel_stride;
  /// The length of a row of `to`: whole vectors.
  std::int64_t pitch;
};

/// Convolution with neighbouring positions in the lanes. A spot is the first of a vector's
/// positions, and spots may overlap. `weight_stride` leads to the next channel's weights.
template <class T>
struct ConvPositionKernels {
  std::int64_t lanes;
  std::int64_t tile_vectors;
  void (*stage)(const RowStaging<T>& staging);
  /// to[row][i] = from[row][i] * factors[i]
  void (*scale_columns)(const T* from, const T* factors, std::int64_t rows, std::int64_t columns,
                        T* to);
  void (*across_positions)(const ConvBlock<T>& block);
  /// For whole vectors, and groups of one output channel. Null for double.
  void (*twin_rows)(const ConvBlock<T>& block, const TwinRow& twin);
};

/// Convolution with neighbouring output channels in the lanes, and in y. Weights are packed as
/// [vectors][depth][lanes], padded with zeros; `weight_stride` leads to the next vector's.
template <class T>
struct ConvChannelKernels {
  void (*across_channels)(const ConvBlock<T>& block);
  /// Channel m reads x[spot.x + taps[k] + m].
  void (*depthwise)(const ConvBlock<T>& block);
};

}  // namespace recurra
