// Halves the multiplications of a convolution of many channels, by Winograd's method along the
// columns. Each of a tile's products, summed over the channels and the rows of taps, is one group
// of a plain convolution over the tiles. A filter of over five taps is cut into pieces four apart,
// which are then that convolution's columns of taps.

#include <cmath>

#include "base/parallel.h"
#include "kernels/isa.h"
#include "kernels/winograd.h"
#include "ops/conv/convolution.h"
#include "ops/product/product.h"

namespace recurra {
namespace {

struct Tiling {
  explicit Tiling(const WindowAxis& axis)
      : taps(std::min<int64_t>(axis.kernel, 5)),
        step(kWinogradProducts + 1 - taps),
        pieces(axis.kernel <= 5 ? 1 : ceil_div(axis.kernel - 1, step)),
        tiles(ceil_div(axis.output, step)) {}

  int64_t taps;
  int64_t step;
  int64_t pieces;
  int64_t tiles;
};

// [products, pieces, kernel]: each piece of a filter as a polynomial, at each point, over the
// product of that point's distances to the others.
Tensor filter_transform(const Tiling& tiling, int64_t kernel) {
  Tensor matrix = Tensor::zeros(DType::kFloat32, {kWinogradProducts, tiling.pieces, kernel});
  for (int64_t tap = 0; tap < kernel; ++tap) {
    const int64_t piece = std::min(tap / tiling.step, tiling.pieces - 1);
    const int64_t power = tap - piece * tiling.step;
    float* column = matrix.data<float>() + piece * kernel + tap;
    for (const double point : kWinogradPoints) {
      double value = std::pow(point, power);
      for (const double other : kWinogradPoints) value /= other == point ? 1 : point - other;
      *column = static_cast<float>(value);
      column += tiling.pieces * kernel;
    }
    *column = power == tiling.taps - 1 ? 1 : 0;
  }
  return matrix;
}

// The transformed filters, in the layout of `pack_across_channels`.
Operand transform_filters(PlanContext& ctx, const Operand& w, const Tiling& tiling) {
  return ctx.derive("winograd", {w}, [&] {
    const int64_t rows = w.shape[2];
    const int64_t kernel = w.shape[3];
    const Operand packed = pack_across_channels(ctx, w, 1);
    const int64_t vectors = packed.shape[1];
    const int64_t width = packed.strides[3];
    const Operand result =
        ctx.allocate(w.dtype, {kWinogradProducts, vectors * rows, tiling.pieces, width});
    const Shape batch{kWinogradProducts, vectors * rows};
    plan_product_into(ctx,
                      ctx.constant(filter_transform(tiling, kernel))
                          .unsqueezed(1)
                          .broadcast_to({batch[0], batch[1], tiling.pieces, kernel}),
                      ctx.reshape(packed, {batch[1], kernel, width})
                          .broadcast_to({batch[0], batch[1], kernel, width}),
                      {}, result);
    return result;
  });
}

// Runs body(line, row) over the tiles of all lines, a line being one row of one batch item.
void for_each_line(int threads, int64_t lines, WinogradRow row,
                   FunctionRef<void(int64_t, const WinogradRow&)> body) {
  const int64_t tiles = row.end_tile;
  parallel_ranges(threads, lines * tiles, 1, [&](int64_t begin, int64_t end) {
    WinogradRow part = row;
    for (int64_t line = begin / tiles; line * tiles < end; ++line) {
      part.first_tile = std::max<int64_t>(begin - line * tiles, 0);
      part.end_tile = std::min(end - line * tiles, tiles);
      body(line, part);
    }
  });
}

int threads_for(const PlanContext& ctx, const Operand& tiles) {
  return useful_threads(ctx.settings().threads, 8 * static_cast<double>(tiles.elements()));
}

// Gives [batch, products * channels, rows, tiles].
Operand plan_input_tiles(PlanContext& ctx, const Convolution& conv, const Tiling& tiling) {
  const Operand x = is_channels_last(conv.x) ? conv.x : with_channels_last(ctx, conv.x);
  const int64_t size = kWinogradProducts * x.shape[1];
  const int64_t count = tiling.tiles + tiling.pieces - 1;
  // A spare cache line keeps neighbouring tiles out of each other's cache sets.
  const Operand tiles = ctx.allocate(x.dtype, {x.shape[0], x.shape[2], count, size + 16});
  const WinogradRow whole{.width = x.shape[3],
                          .column_stride = x.strides[3],
                          .channels = x.shape[1],
                          .first = -conv.window[1].pad,
                          .step = tiling.step,
                          .end_tile = count,
                          .tile_stride = tiles.strides[2]};
  ctx.step({x}, {tiles},
           [whole, lines = x.shape[0] * x.shape[2], rows = x.shape[2], batch_stride = x.strides[0],
            row_stride = x.strides[2], threads = threads_for(ctx, tiles)](const StepArgs& args) {
             for_each_line(threads, lines, whole, [&](int64_t line, const WinogradRow& row) {
               kernels<WinogradKernels>().to_tiles(
                   row, args.in<float>(0) + line / rows * batch_stride + line % rows * row_stride,
                   args.out<float>(0) + line * whole.end_tile * whole.tile_stride);
             });
           });
  return tiles.sliced(3, 0, size).transposed({0, 3, 1, 2});
}

Operand plan_outputs(PlanContext& ctx, const Convolution& conv, const Tiling& tiling,
                     const Operand& tiles) {
  const Operand y = allocate_channels_last(ctx, tiles.dtype, conv.result_shape());
  const WinogradRow whole{.width = y.shape[3],
                          .column_stride = y.shape[1],
                          .channels = y.shape[1],
                          .step = tiling.step,
                          .end_tile = tiling.tiles,
                          .tile_stride = tiles.shape[1]};
  ctx.step({tiles, {}, conv.bias, conv.slopes, with_channels_last(ctx, conv.residual)}, {y},
           [whole, lines = y.shape[0] * y.shape[2], activation = conv.activation,
            threads = threads_for(ctx, tiles)](const StepArgs& args) {
             for_each_line(threads, lines, whole, [&](int64_t line, const WinogradRow& row) {
               kernels<WinogradKernels>().from_tiles(
                   row, args.in<float>(0) + line * whole.end_tile * whole.tile_stride,
                   block_at<float>(args, activation, 0, line * whole.width * whole.channels));
             });
           });
  return y;
}

}  // namespace

double winograd_cost(PlanContext& ctx, const Convolution& conv) {
  const WindowAxis& columns = conv.window[1];
  const int64_t outputs = conv.w.shape[0];
  if (columns.kernel < 3 || columns.kernel > 64 || columns.stride != 1 || columns.dilation != 1 ||
      conv.groups != 1 || conv.x.dtype != DType::kFloat32 || outputs < 16 || conv.w.shape[1] < 16) {
    return HUGE_VAL;
  }
  const Tiling tiling(columns);
  const double lines = static_cast<double>(conv.x.shape[0] * conv.window[0].output);
  const auto tiles = static_cast<double>(tiling.tiles);
  // An element's transforms and changes of layout cost as much as 20 multiply-adds, reading a
  // weight as much as 4, and transforming one on every call as much as 40.
  const auto rows = static_cast<double>(std::min(conv.window[0].kernel, conv.window[0].input));
  const double products = rows * static_cast<double>(kWinogradProducts * tiling.pieces);
  const double passes =
      20 / static_cast<double>(outputs) + 20 / static_cast<double>(conv.w.shape[1]);
  const auto width = static_cast<double>(columns.output);
  return products * (lines * tiles + (ctx.is_known(conv.w) ? 4 : 40)) + passes * lines * width;
}

Operand plan_winograd(PlanContext& ctx, const Convolution& conv) {
  const Tiling tiling(conv.window[1]);
  const Operand x = plan_input_tiles(ctx, conv, tiling);
  Shape shape = conv.w.shape;
  shape[0] *= kWinogradProducts;
  shape[3] = tiling.pieces;
  Convolution products{
      .x = x,
      .w = ctx.full(0, x.dtype, shape),
      .groups = kWinogradProducts,
      .window = {conv.window[0],
                 {.input = x.shape[3], .output = tiling.tiles, .kernel = tiling.pieces}}};
  const Operand tiles = plan_packed_channels(ctx, products, transform_filters(ctx, conv.w, tiling));
  return plan_outputs(ctx, conv, tiling, tiles);
}

}  // namespace recurra
