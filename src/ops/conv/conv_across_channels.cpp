// Plans a convolution whose vectors run along the output channels, which are last in its result.

#include <array>

#include "base/interrupt.h"
#include "base/parallel.h"
#include "kernels/isa.h"
#include "ops/conv/convolution.h"

namespace recurra {
namespace {

// A whole number of tiles.
constexpr int64_t kMaxSpots = 96;
// With fewer positions in a row, reading the weights once per row costs more than padding does.
constexpr int64_t kShortRow = 12;

// Positions are numbered by row, then batch item, then column, so that those of one block mostly
// take the same rows of taps.
template <class T>
struct ChannelsStep {
  struct Strides {
    int64_t batch;
    int64_t row;
    int64_t column;
  };

  void (*kernel)(const ConvBlock<T>&);
  int64_t lanes;
  WindowAxis rows;
  WindowAxis columns;
  // Whether padded rows are stored. Every position then takes the taps `used`.
  bool stores_rows;
  TapRange used;
  int64_t batch;
  int64_t groups;
  int64_t outputs;
  int64_t x_group_stride;
  Strides x;
  Strides y;
  ConvActivation activation;
  int threads;
  std::vector<int64_t> taps;

  void operator()(const StepArgs& args) const {
    const int64_t positions = rows.output * batch * columns.output;
    if (threads == 1) {
      run(args, 0, positions, 0, outputs);
    } else if (positions >= kMaxSpots * threads || outputs < 3 * lanes * threads) {
      parallel_ranges(threads, positions, 24,
                      [&](int64_t begin, int64_t end) { run(args, begin, end, 0, outputs); });
    } else {
      parallel_ranges(threads, outputs, 2 * lanes,
                      [&](int64_t begin, int64_t end) { run(args, 0, positions, begin, end); });
    }
  }

  TapRange taps_of(int64_t row) const { return stores_rows ? used : rows.taps(row); }

  void run(const StepArgs& args, int64_t position, int64_t end, int64_t first_output,
           int64_t end_output) const {
    int64_t column = position % columns.output;
    int64_t item = position / columns.output % batch;
    int64_t row = position / columns.output / batch;
    std::array<Spot, kMaxSpots> spots;
    while (position < end) {
      const TapRange range = taps_of(row);
      int64_t count = 0;
      for (; count < kMaxSpots && position < end;) {
        spots[count++] = {
            item * x.batch + rows.first_input(row) * x.row + column * columns.stride * x.column,
            item * y.batch + row * y.row + column * y.column};
        ++position;
        if (++column < columns.output) continue;
        column = 0;
        if (++item < batch) continue;
        item = 0;
        if (taps_of(++row) != range) break;
      }
      run_spots(args, std::span(spots).first(count), range, first_output, end_output);
      if (position < end) check_interrupt();
    }
  }

  void run_spots(const StepArgs& args, std::span<const Spot> spots, TapRange range,
                 int64_t first_output, int64_t end_output) const {
    const int64_t depth = std::ssize(taps);
    const int64_t row_depth = depth / rows.kernel;
    for (int64_t group = 0; group < groups; ++group) {
      const int64_t channel = group * outputs + first_output;
      ConvBlock<T> block = block_at<T>(args, activation, channel, channel);
      // In a depthwise convolution, each output has an input of its own.
      block.x = args.in<T>(0) + (x_group_stride == kDepthwise ? channel : group * x_group_stride);
      block.taps = taps.data() + range.begin * row_depth;
      block.depth = range.size() * row_depth;
      block.spots = spots.data();
      block.spot_count = std::ssize(spots);
      block.weights = args.in<T>(1) + (group * round_up(outputs, lanes) + first_output) * depth +
                      range.begin * row_depth * lanes;
      block.weight_stride = depth * lanes;
      block.outputs = end_output - first_output;
      kernel(block);
    }
  }

  static constexpr int64_t kDepthwise = INT64_MIN;
};

bool is_one_per_lane(const Convolution& conv) { return conv.is_depthwise() && conv.groups > 1; }

}  // namespace

Operand with_channels_last(PlanContext& ctx, const Operand& x) {
  return x ? ctx.dense(x.transposed({0, 2, 3, 1})).transposed({0, 3, 1, 2}) : x;
}

Operand pack_across_channels(PlanContext& ctx, const Operand& w, int64_t groups) {
  return ctx.derive(groups == 1 ? "conv lanes" : message("conv lanes ", groups), {w}, [&] {
    const int64_t lanes = lanes_of(w.dtype);
    const int64_t outputs = w.shape[0] / groups;
    Shape shape{groups, outputs, w.shape[1], w.shape[2], w.shape[3]};
    Operand grouped = ctx.reshape(w, shape);
    if (outputs % lanes != 0) {
      shape[1] = round_up(outputs, lanes);
      const Operand padded = ctx.zeros(w.dtype, shape);
      ctx.copy(grouped, padded.sliced(1, 0, outputs));
      grouped = padded;
    }
    shape[1] /= lanes;
    shape.insert(2, lanes);
    return ctx.dense(ctx.reshape(grouped, shape).transposed({0, 1, 4, 5, 3, 2}));
  });
}

Operand plan_across_channels(PlanContext& ctx, Convolution& conv) {
  const Operand weights =
      pack_across_channels(ctx, conv.w, is_one_per_lane(conv) ? 1 : conv.groups);
  return plan_packed_channels(ctx, conv, weights);
}

Operand plan_packed_channels(PlanContext& ctx, Convolution& conv, const Operand& weights) {
  const Operand y = allocate_channels_last(ctx, conv.x.dtype, conv.result_shape());
  const bool depthwise = is_one_per_lane(conv);
  const WindowAxis rows = conv.window[0];
  const bool stores_rows = !depthwise && rows.output > 1 && y.shape[0] * y.shape[3] < kShortRow;
  const TapRange used{rows.taps(rows.output - 1).begin, rows.taps(0).end};
  // Otherwise a window takes a cache line from each channel, and many evict each other.
  const bool gathers_channels = depthwise || (conv.w.shape[1] >= 64 && conv.w.shape[0] >= 64 &&
                                              conv.x.strides[1] > 16 && conv.groups == 1);
  Operand x = store_padding(ctx, conv.x, conv.window, stores_rows ? 0 : 1,
                            gathers_channels || is_channels_last(conv.x));
  if (gathers_channels && !is_channels_last(x)) x = with_channels_last(ctx, x);
  const Operand residual = with_channels_last(ctx, conv.residual);
  const int64_t groups = depthwise ? 1 : conv.groups;

  const WindowAxis& columns = conv.window[1];
  std::vector<int64_t> taps(rows.kernel * columns.kernel * conv.w.shape[1]);
  write_taps(
      rows.kernel, rows.dilation * x.strides[2], columns.kernel,
      [&](int64_t tap) { return tap * columns.dilation * x.strides[3]; }, conv.w.shape[1],
      x.strides[1], taps.data());

  dispatch_float(y.dtype, [&]<class T>() {
    const auto& table = kernels<ConvChannelKernels<T>>();
    const double work = static_cast<double>(y.shape[0] * y.shape[2] * y.shape[3]) *
                        static_cast<double>(conv.w.elements());
    ctx.step({x, weights, conv.bias, conv.slopes, residual}, {y},
             ChannelsStep<T>{.kernel = depthwise ? table.depthwise : table.across_channels,
                             .lanes = lanes_of(y.dtype),
                             .rows = conv.window[0],
                             .columns = columns,
                             .stores_rows = stores_rows,
                             .used = used,
                             .batch = y.shape[0],
                             .groups = groups,
                             .outputs = y.shape[1] / groups,
                             .x_group_stride = depthwise ? ChannelsStep<T>::kDepthwise
                                                         : conv.w.shape[1] * x.strides[1],
                             .x = {x.strides[0], x.strides[2], x.strides[3]},
                             .y = {y.strides[0], y.strides[2], y.strides[3]},
                             .activation = conv.activation,
                             .threads = useful_threads(ctx.settings().threads, work),
                             .taps = std::move(taps)});
  });
  return y;
}

}  // namespace recurra
