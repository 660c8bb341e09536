// Plans a convolution whose vectors run along the rows of the output.

#include <array>
#include <utility>

#include "base/interrupt.h"
#include "base/parallel.h"
#include "kernels/isa.h"
#include "ops/conv/conv_blocking.h"

namespace recurra {
namespace {

struct Strides {
  explicit Strides(const Operand& x)
      : batch(x.strides[0]), channel(x.strides[1]), row(x.strides[2]) {}

  int64_t batch;
  int64_t channel;
  int64_t row;
};

// A thread's scratch holds the offsets of the taps, the panel, the gated weights and the staged
// inputs. The offsets are written on each call, which takes less time than keeping them in a plan.
template <class T>
class PositionsStep : ConvBlocking {
 public:
  PositionsStep(const Convolution& conv, const Operand& y, int most_threads)
      : ConvBlocking(conv, lanes_of(y.dtype), most_threads),
        depth_(inputs * rows.kernel * columns.kernel),
        x_(conv.x),
        y_(y),
        activation_(conv.activation) {
    const auto room = [](int64_t elements) {
      return round_up(elements, kCacheLineBytes / sizeof(T));
    };
    panel_at_ = room(tap_rows(twins).kernel * columns.kernel * inputs * (8 / int64_t{sizeof(T)}));
    // Gathering a tile's inputs pays if several tiles then read them.
    gated_at_ = panel_at_ + (outputs >= 16 ? room(depth_ * kernels_->tile_vectors * lanes) : 0);
    staged_at_ = gated_at_ + (conv.gate ? room(outputs * depth_) : 0);
    scratch_stride_ = staged_at_ + room(staged_elements());
  }

  Shape scratch_shape() const { return {threads, scratch_stride_}; }

  void operator()(const StepArgs& args) const {
    if (threads == 1) {
      run_blocks(args, 0, blocks(), args.out<T>(1));
      return;
    }
    parallel_run(threads, [&](int thread) {
      run_blocks(args, blocks() * thread / threads, blocks() * (thread + 1) / threads,
                 args.out<T>(1) + thread * scratch_stride_);
    });
  }

 private:
  // The window of an output row, or of it and the next together.
  WindowAxis tap_rows(bool paired) const {
    WindowAxis window = rows;
    if (paired) window.kernel += rows.stride;
    return window;
  }
  int64_t input_row_stride() const { return staged ? pitch : x_.row; }
  int64_t input_channel_stride() const { return staged ? channel_stride : x_.channel; }

  void run_blocks(const StepArgs& args, int64_t begin, int64_t end, T* scratch) const {
    write_taps(
        tap_rows(twins).kernel, rows.dilation * input_row_stride(), columns.kernel,
        [&](int64_t tap) { return column_offset(tap); }, inputs, input_channel_stride(),
        reinterpret_cast<int64_t*>(scratch));
    for (int64_t index = begin; index < end; ++index) {
      if (index % 16 == 15 || depth_ > 4096) check_interrupt();
      run_block(args, index, scratch);
    }
  }

  void run_block(const StepArgs& args, int64_t index, T* scratch) const {
    const auto next = [&](int64_t count) {
      return count == 1 ? 0 : std::exchange(index, index / count) % count;
    };
    const int64_t column_block = next(column_blocks);
    const int64_t first_row = next(row_blocks) * block_rows;
    const int64_t group = next(group_blocks) * block_groups;
    const int64_t item = index;
    const int64_t end_row = std::min(first_row + block_rows, rows.output);
    const int64_t column = column_block * block_columns;
    const int64_t width =
        column_block + 1 == column_blocks ? columns.output - column : block_columns;
    const int64_t channel = group * outputs;

    ConvBlock<T> block =
        block_at<T>(args, activation_, channel, item * y_.batch + channel * y_.channel + column);
    block.x = args.in<T>(0) + item * x_.batch + group * inputs * x_.channel;
    block.taps = reinterpret_cast<const int64_t*>(scratch);
    block.weights = args.in<T>(1) + channel * depth_;
    block.weight_stride = depth_;
    block.outputs = outputs;
    block.groups = std::min(block_groups, groups - group);
    block.x_group_stride = inputs * input_channel_stride();
    block.y_channel_stride = y_.channel;
    block.lanes = std::min(width, lanes);
    block.panel = gated_at_ > panel_at_ ? scratch + panel_at_ : nullptr;
    if (const T* gate = args.in<T>(5)) {
      kernels_->scale_columns(block.weights, gate + item * inputs, outputs, inputs,
                              scratch + gated_at_);
      block.weights = scratch + gated_at_;
    }
    int64_t origin = columns.first_input(column);
    if (staged) {
      const int64_t top = std::clamp<int64_t>(rows.first_input(first_row), 0, rows.input);
      stage(block, top, origin, scratch + staged_at_);
      block.x = scratch + staged_at_;
      origin = lead - top * pitch;
    }
    const int64_t paired_end = twins ? end_row - (end_row - first_row) % 2 : first_row;
    if (twins) run_rows(block, origin, width, first_row, paired_end, true);
    run_rows(block, origin, width, paired_end, end_row, false);
  }

  // Rows that take the same taps go to the kernel together.
  void run_rows(ConvBlock<T> block, int64_t origin, int64_t width, int64_t row, int64_t end_row,
                bool paired) const {
    std::array<Spot, kMaxSpots> spots;
    block.spots = spots.data();
    const T* all_weights = block.weights;
    const int64_t* all_taps = block.taps;
    const WindowAxis window = tap_rows(paired);
    const int64_t row_depth = inputs * columns.kernel;
    const int64_t step = block.lanes;
    const int64_t last = width - step;
    while (row < end_row) {
      const TapRange taps = window.taps(row);
      Spot* spot = spots.data();
      do {
        const int64_t x = origin + window.first_input(row) * input_row_stride();
        const int64_t y = row * y_.row;
        for (int64_t i = 0; i < last; i += step) *spot++ = {x + i, y + i};
        *spot++ = {x + last, y + last};
        row += paired ? 2 : 1;
      } while (row < end_row && window.taps(row) == taps);
      block.spot_count = spot - spots.data();
      block.taps = all_taps + taps.begin * row_depth;
      block.weights = all_weights + taps.begin * row_depth;
      block.depth = taps.size() * row_depth;
      const auto before = [&](int64_t tap) {
        return (std::clamp(tap, taps.begin, taps.end) - taps.begin) * row_depth;
      };
      if (paired) {
        kernels_->twin_rows(
            block, {before(rows.stride), before(rows.kernel), rows.stride * row_depth, y_.row});
      } else {
        kernels_->across_positions(block);
      }
    }
  }

  void stage(const ConvBlock<T>& block, int64_t top, int64_t left, T* to) const {
    for (int64_t piece = 0; piece < pieces; ++piece) {
      kernels_->stage({.from = block.x + top * x_.row,
                       .channels = block.groups * inputs,
                       .channel_stride = x_.channel,
                       .rows = std::min(staged_rows, rows.input - top),
                       .row_stride = x_.row,
                       .width = columns.input,
                       .start = left - lead + piece * (piece_per_tap ? columns.dilation : 1),
                       .stride = columns.stride,
                       .to = to + piece * piece_stride,
                       .to_channel_stride = channel_stride,
                       .pitch = pitch});
    }
  }

  const ConvPositionKernels<T>* kernels_ = &kernels<ConvPositionKernels<T>>();
  int64_t depth_;
  Strides x_;
  Strides y_;
  ConvActivation activation_;
  int64_t panel_at_;
  int64_t gated_at_;
  int64_t staged_at_;
  int64_t scratch_stride_;
};

// A window that only moves down the rows sees them as one long row. Wide rows with padding above
// or below stay apart, which spares staging them.
bool merge_rows(PlanContext& ctx, Convolution& conv) {
  const WindowAxis rows = conv.window[0];
  const int64_t width = conv.window[1].output;
  if (!conv.window[1].is_pointwise()) return false;
  if (width > 1 && (rows.stride > 1 || (rows.meets_padding() && width >= 16))) return false;
  // Keeps the products below small; a window this wide is nearly all padding.
  if (width > 1 && std::max(rows.extent(), rows.pad) > (int64_t{1} << 30) / width) return false;
  conv.x = ctx.reshape(conv.x, {conv.x.shape[0], conv.x.shape[1], 1, rows.input * width});
  conv.w = conv.w.swapped(2, 3);
  conv.window[0] = {};
  conv.window[1] = {.input = rows.input * width,
                    .output = rows.output * width,
                    .kernel = rows.kernel,
                    .stride = rows.stride,
                    .dilation = rows.kernel > 1 ? rows.dilation * width : 1,
                    .pad = rows.pad * width};
  return true;
}

}  // namespace

Operand plan_across_positions(PlanContext& ctx, Convolution& conv) {
  const Operand result = ctx.allocate(conv.x.dtype, conv.result_shape());
  Operand y = merge_rows(ctx, conv) ? ctx.reshape(result, conv.result_shape()) : result;
  if (conv.x.strides[3] != 1 && conv.x.shape[3] > 1) conv.x = ctx.dense(conv.x);
  if (y.shape[0] > 1 && y.shape[2] == 1 && conv.window[0].is_pointwise() && !conv.gate) {
    // The batch serves as rows, so that one tile can span several short ones.
    conv.window[0] = {.input = y.shape[0], .output = y.shape[0]};
    conv.x = conv.x.swapped(0, 2);
    y = y.swapped(0, 2);
  }
  const Operand weights = ctx.dense(conv.w.transposed({0, 2, 3, 1}));
  dispatch_float(y.dtype, [&]<class T>() {
    const PositionsStep<T> step(conv, y, ctx.settings().threads);
    ctx.step(
        {conv.x, weights, conv.bias, conv.slopes, ctx.dense(conv.residual), ctx.dense(conv.gate)},
        {result, ctx.allocate(y.dtype, step.scratch_shape())}, step);
  });
  return result;
}

}  // namespace recurra
