#pragma once

#include "kernels/convolution.h"
#include "ops/window/window.h"

namespace recurra {

/// activation((x * gate) convolved with w + bias + residual), in float32 or float64, already
/// checked. The functions that plan one rewrite it as they go.
struct Convolution {
  /// [batch, channels, positions...]
  Operand x;
  /// [outputs, channels / groups, taps...]
  Operand w;
  int64_t groups = 1;
  Window window;
  /// Absent, or [outputs].
  Operand bias = {};
  Operand slopes = {};
  /// Absent, or of the result's shape.
  Operand residual = {};
  /// Absent, or [batch, channels, 1...].
  Operand gate = {};
  ConvActivation activation = {};

  int64_t group_outputs() const { return w.shape[0] / groups; }
  bool is_depthwise() const { return w.shape[0] == groups && w.shape[1] == 1; }
  Shape result_shape() const { return output_shape(x.shape[0], w.shape[0], window); }
};

/// Chooses the kernel. The result may have its channels last in memory.
Operand plan_convolution(PlanContext& ctx, Convolution& conv);

/// The transpose of the convolution with this window and these weights: `x` has the shape of that
/// convolution's result. The bias and the slopes go by the transpose's own output channels, and
/// there is no residual or gate.
Operand plan_transposed_convolution(PlanContext& ctx, Convolution& conv);

/// The gradient of `conv.w`, given that of the result.
Operand plan_weight_gradient(PlanContext& ctx, Convolution conv, const Operand& dy);

/// An activation as an op of its own. `slopes` is absent, or [channels].
Operand plan_activation(PlanContext& ctx, const Operand& x, const ConvActivation& activation,
                        Operand slopes, int spatial_axes);

/// Whether to round the factors to 8 bits. The size of x has no say, so that a stream's chunks are
/// treated as the whole is.
bool int8_pays(PlanContext& ctx, const Convolution& conv);
Operand plan_int8_convolution(PlanContext& ctx, Convolution& conv);

// The kernels, for two spatial axes, no empty operand, and a dense bias and slopes.

Operand plan_across_positions(PlanContext& ctx, Convolution& conv);
Operand plan_across_channels(PlanContext& ctx, Convolution& conv);
Operand plan_winograd(PlanContext& ctx, const Convolution& conv);
Operand plan_winograd_squares(PlanContext& ctx, const Convolution& conv);
/// What those two take for each pair of channels, in multiply-adds; infinity if they do not apply.
double winograd_cost(PlanContext& ctx, const Convolution& conv);
double winograd_squares_cost(PlanContext& ctx, const Convolution& conv);

/// Weights as [groups, vectors of outputs, rows, columns, channels, lanes].
Operand pack_across_channels(PlanContext& ctx, const Operand& w, int64_t groups);
/// `plan_across_channels` for weights in that layout; `conv.w` only gives their shape.
Operand plan_packed_channels(PlanContext& ctx, Convolution& conv, const Operand& weights);
/// The operand, of rank 4, dense with its channels last; absent if it is.
Operand with_channels_last(PlanContext& ctx, const Operand& x);

/// The lanes of a vector of this type.
int64_t lanes_of(DType dtype);

/// Writes the offsets of the inputs under `rows` rows of taps, as [rows, columns, channels].
template <class ColumnOffset>
void write_taps(int64_t rows, int64_t row_stride, int64_t columns,
                const ColumnOffset& column_offset, int64_t channels, int64_t channel_stride,
                int64_t* taps) {
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; ++column) {
      const int64_t first = row * row_stride + column_offset(column);
      for (int64_t c = 0; c < channels; ++c) *taps++ = first + c * channel_stride;
    }
  }
}

/// The output side of a block that starts at `channel` and `y_offset`, for a step that reads x, the
/// weights, the bias, the slopes and the residual, and writes y.
template <class T>
ConvBlock<T> block_at(const StepArgs& args, const ConvActivation& activation, int64_t channel,
                      int64_t y_offset) {
  const auto optional = [&](std::size_t index, int64_t offset) {
    const T* data = args.in<T>(index);
    return data != nullptr ? data + offset : nullptr;
  };
  return {.bias = optional(2, channel),
          .slopes = optional(3, channel),
          .residual = optional(4, y_offset),
          .y = args.out<T>(0) + y_offset,
          .activation = activation};
}

}  // namespace recurra
