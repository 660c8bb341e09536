// Winograd's method along both axes, for filters of 3 by 3: a square of 16 outputs takes 36
// products for each pair of channels, in place of 144. A band of squares is transformed, multiplied
// and transformed back while it is in the cache.

#include <array>
#include <cmath>

#include "base/interrupt.h"
#include "base/parallel.h"
#include "kernels/isa.h"
#include "kernels/winograd.h"
#include "ops/conv/convolution.h"
#include "ops/product/product.h"

namespace recurra {
namespace {

constexpr int64_t kProducts = int64_t{kSquareInputs} * kSquareInputs;
constexpr int64_t kMostSquares = 48;
constexpr int64_t kCachedElements = 65536;

// With a dilation, that many squares interleave along the axis.
int64_t squares_along(const WindowAxis& axis) {
  const int64_t span = kSquareOutputs * axis.dilation;
  return axis.output / span * axis.dilation + std::min(axis.output % span, axis.dilation);
}

int64_t first_output(const WindowAxis& axis, int64_t square) {
  if (axis.dilation == 1) return square * kSquareOutputs;
  return square / axis.dilation * kSquareOutputs * axis.dilation + square % axis.dilation;
}

// [products, 9]: the filter as a polynomial in both axes, at each pair of points.
Tensor square_filter_transform() {
  std::array<std::array<double, 3>, kSquareInputs> along{};
  for (int at = 0; at + 1 < kSquareInputs; ++at) {
    const double point = kSquarePoints[at];
    double value = 1;
    for (const double other : kSquarePoints) value /= other == point ? 1 : point - other;
    along[at] = {value, value * point, value * point * point};
  }
  along.back()[2] = 1;
  Tensor matrix = Tensor::zeros(DType::kFloat32, {kProducts, 9});
  for (int i = 0; i < kProducts * 9; ++i) {
    matrix.data<float>()[i] = static_cast<float>(along[i / 9 / kSquareInputs][i % 9 / 3] *
                                                 along[i / 9 % kSquareInputs][i % 3]);
  }
  return matrix;
}

// Gives [vectors of outputs, products, channels * lanes].
Operand transform_square_filters(PlanContext& ctx, const Operand& w) {
  return ctx.derive("winograd squares", {w}, [&] {
    const Operand packed = pack_across_channels(ctx, w, 1);
    return ctx.dense(plan_product(ctx, ctx.constant(square_filter_transform()),
                                  ctx.reshape(packed, {packed.shape[1], 9, packed.strides[3]})));
  });
}

// A thread's scratch holds a position of zeros, a band's inputs as [products][squares][channels],
// and its sums likewise.
class SquaresStep {
 public:
  SquaresStep(const Convolution& conv, const Operand& x, int most_threads)
      : rows_(conv.window[0]),
        columns_(conv.window[1]),
        x_strides_(x.strides),
        inputs_(x.shape[1]),
        outputs_(conv.w.shape[0]),
        down_(squares_along(rows_)),
        across_(squares_along(columns_)),
        count_(x.shape[0] * down_ * across_),
        activation_(conv.activation),
        taps_(inputs_) {
    const int64_t weights = kProducts * inputs_ * outputs_;
    threads_ =
        useful_threads(most_threads, static_cast<double>(count_) * static_cast<double>(weights));
    threads_ = static_cast<int>(std::min<int64_t>(threads_, ceil_div(count_, 4)));
    // Weights that outgrow the cache are read again for each band, which is then worth widening.
    const int64_t least = weights > kCachedElements ? 24 : 12;
    band_ =
        std::clamp(kCachedElements / kProducts / (inputs_ + outputs_) / 6 * 6, least, kMostSquares);
    // A small remainder joins the band before it.
    band_ = count_ < band_ * 2 && count_ <= kMostSquares ? count_ : band_;
    // An odd number of cache lines keeps the products out of each other's sets.
    input_stride_ = (ceil_div(band_ * inputs_, 16) | 1) * 16;
    sum_stride_ = (ceil_div(band_ * outputs_, 16) | 1) * 16;
    for (int64_t channel = 0; channel < inputs_; ++channel) taps_[channel] = channel;
  }

  Shape scratch_shape() const {
    return {threads_, round_up(inputs_, 16) + kProducts * (input_stride_ + sum_stride_)};
  }

  void operator()(const StepArgs& args) const {
    parallel_run(threads_, [&, size = scratch_shape()[1]](int thread) {
      float* scratch = args.out<float>(1) + thread * size;
      std::fill_n(scratch, inputs_, 0.0F);
      const int64_t end = count_ * (thread + 1) / threads_;
      for (int64_t first = count_ * thread / threads_; first < end; first += band_) {
        run_band(args, first, std::min(band_, end - first), scratch);
        if (first + band_ < end) check_interrupt();
      }
    });
  }

 private:
  // A square's first output.
  struct Corner {
    int64_t item;
    int64_t row;
    int64_t column;
  };

  void run_band(const StepArgs& args, int64_t first, int64_t count, float* zeros) const {
    float* inputs = zeros + round_up(inputs_, 16);
    float* sums = inputs + kProducts * input_stride_;
    std::array<Corner, kMostSquares> corners;
    std::array<Spot, kMostSquares> spots;
    for (int64_t i = 0; i < count; ++i) {
      const int64_t line = (first + i) / across_;
      corners[i] = {line / down_, first_output(rows_, line % down_),
                    first_output(columns_, (first + i) % across_)};
      spots[i] = {i * inputs_, i * outputs_};
      transform_inputs(args.in<float>(0), corners[i], zeros, inputs + spots[i].x);
    }
    for (int64_t product = 0; product < kProducts; ++product) {
      multiply_({.x = inputs + product * input_stride_,
                 .taps = taps_.data(),
                 .depth = inputs_,
                 .spots = spots.data(),
                 .spot_count = count,
                 .weights = args.in<float>(1) + product * inputs_ * lanes_,
                 .weight_stride = kProducts * inputs_ * lanes_,
                 .outputs = outputs_,
                 .y = sums + product * sum_stride_});
    }
    ConvBlock<float> block = block_at<float>(args, activation_, 0, 0);
    block.outputs = outputs_;
    const auto inside = [](const WindowAxis& axis, int64_t at) {
      return std::min<int64_t>(ceil_div(axis.output - at, axis.dilation), kSquareOutputs);
    };
    for (int64_t i = 0; i < count; ++i) {
      const auto [item, row, column] = corners[i];
      kernels_->from_square(
          sums + spots[i].y, sum_stride_,
          {.offset = ((item * rows_.output + row) * columns_.output + column) * outputs_,
           .rows = inside(rows_, row),
           .row_stride = rows_.dilation * columns_.output * outputs_,
           .columns = inside(columns_, column),
           .column_stride = columns_.dilation * outputs_},
          block);
    }
  }

  void transform_inputs(const float* x, const Corner& corner, const float* zeros, float* to) const {
    std::array<const float*, kProducts> positions;
    for (int64_t i = 0; i < kSquareInputs; ++i) {
      const int64_t row = rows_.first_input(corner.row) + i * rows_.dilation;
      const int64_t width = row >= 0 && row < rows_.input ? columns_.input : 0;
      const int64_t line = corner.item * x_strides_[0] + row * x_strides_[2];
      for (int64_t j = 0; j < kSquareInputs; ++j) {
        const int64_t column = corner.column - columns_.pad + j * columns_.dilation;
        positions[i * kSquareInputs + j] =
            column >= 0 && column < width ? x + (line + column * x_strides_[3]) : zeros;
      }
    }
    kernels_->to_square(positions.data(), inputs_, to, input_stride_);
  }

  const WinogradKernels* kernels_ = &kernels<WinogradKernels>();
  void (*multiply_)(const ConvBlock<float>&) = kernels<ConvChannelKernels<float>>().across_channels;
  int64_t lanes_ = lanes_of(DType::kFloat32);
  WindowAxis rows_;
  WindowAxis columns_;
  Shape x_strides_;
  int64_t inputs_;
  int64_t outputs_;
  int64_t down_;
  int64_t across_;
  int64_t count_;
  ConvActivation activation_;
  std::vector<int64_t> taps_;
  int threads_ = 1;
  int64_t band_ = 1;
  int64_t input_stride_ = 0;
  int64_t sum_stride_ = 0;
};

}  // namespace

double winograd_squares_cost(PlanContext& ctx, const Convolution& conv) {
  const auto fits = [](const WindowAxis& axis) { return axis.kernel == 3 && axis.stride == 1; };
  const int64_t outputs = conv.w.shape[0];
  const int64_t inputs = conv.w.shape[1];
  const int64_t lanes = lanes_of(conv.x.dtype);
  if (!std::ranges::all_of(conv.window, fits) || conv.groups != 1 ||
      conv.x.dtype != DType::kFloat32 || std::min(inputs, outputs) < std::max<int64_t>(lanes, 8)) {
    return HUGE_VAL;
  }
  const auto real = [](int64_t count) { return static_cast<double>(count); };
  const double squares =
      real(conv.x.shape[0] * squares_along(conv.window[0]) * squares_along(conv.window[1]));
  // In the units of `winograd_cost`.
  const double products = kProducts * (squares + (ctx.is_known(conv.w) ? 4 : 40)) *
                          real(round_up(outputs, lanes)) / real(outputs);
  return products + squares * 16 * (22 / real(outputs) + 22 / real(inputs));
}

Operand plan_winograd_squares(PlanContext& ctx, const Convolution& conv) {
  const Operand x = is_channels_last(conv.x) ? conv.x : with_channels_last(ctx, conv.x);
  const Operand y = allocate_channels_last(ctx, x.dtype, conv.result_shape());
  const SquaresStep step(conv, x, ctx.settings().threads);
  ctx.step({x, transform_square_filters(ctx, conv.w), conv.bias, conv.slopes,
            with_channels_last(ctx, conv.residual)},
           {y, ctx.allocate(x.dtype, step.scratch_shape())}, step);
  return y;
}

}  // namespace recurra
