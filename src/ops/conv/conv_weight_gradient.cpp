// dw = dy * windows^T, with the windows gathered one cache-sized block at a time.

#include "base/interrupt.h"
#include "base/parallel.h"
#include "kernels/copy.h"
#include "kernels/correlation.h"
#include "kernels/gemm.h"
#include "kernels/isa.h"
#include "ops/conv/convolution.h"

namespace recurra {
namespace {

constexpr int64_t kBlockElements = 65536;
constexpr int64_t kBlockTaps = 192;
constexpr int64_t kBlockPositions = 2048;
// With few channels, threads also share the positions: in up to this many tasks, whose partial
// gradients hold up to this many elements.
constexpr int64_t kMostTasks = 128;
constexpr int64_t kPartialElements = int64_t{1} << 20;

// A task is some input channels of one group, over one share of the blocks. It owns that part of
// the share's dw, and sums it in the order of the positions. The shares follow from the shapes
// alone, so the result does not depend on the threads.
template <class T>
struct WeightGradientStep {
  // x as [channels, taps..., batch, positions...].
  Shape shape;
  Shape strides;
  int64_t groups;
  int64_t inputs;
  int64_t outputs;
  int64_t taps;
  // Of dy, whose positions are dense throughout a block.
  Shape dy_strides;
  // A block is whole batch items, or some rows of one.
  int64_t block_items;
  int64_t block_rows;
  int64_t block_channels = 1;
  int64_t shares = 1;
  int64_t scratch_stride = 0;
  int threads = 1;

  int batch_axis() const { return shape.rank() / 2; }
  int64_t row_blocks() const { return ceil_div(shape[batch_axis() + 1], block_rows); }
  int64_t blocks() const { return ceil_div(shape[batch_axis()], block_items) * row_blocks(); }
  int64_t tasks() const { return shares * groups * ceil_div(inputs, block_channels); }

  void operator()(const StepArgs& args) const {
    parallel_run(threads, [&](int thread) {
      const int64_t parts = ceil_div(inputs, block_channels);
      for (int64_t task = tasks() * thread / threads; task < tasks() * (thread + 1) / threads;
           ++task) {
        run(args, task / parts / groups, task / parts % groups, task % parts * block_channels,
            args.out<T>(1) + thread * scratch_stride);
      }
    });
  }

  void run(const StepArgs& args, int64_t share, int64_t group, int64_t channel, T* windows) const {
    const auto& gemm = kernels<GemmKernels<T>>();
    const int at = batch_axis();
    Shape block = shape;
    block[0] = std::min(block_channels, inputs - channel);
    const T* x = args.in<T>(0) + (group * inputs + channel) * strides[0];
    const T* dy = args.in<T>(1) + group * outputs * dy_strides[1];
    T* dw = args.out<T>(0) + ((share * groups + group) * outputs * inputs + channel) * taps;
    const int64_t first = blocks() * share / shares;
    for (int64_t index = first; index < blocks() * (share + 1) / shares; ++index) {
      check_interrupt();
      const int64_t item = index / row_blocks() * block_items;
      const int64_t row = index % row_blocks() * block_rows;
      block[at] = std::min(block_items, shape[at] - item);
      block[at + 1] = std::min(block_rows, shape[at + 1] - row);
      StridedCopy(block, strides, dense_strides(block), sizeof(T))(
          x + item * strides[at] + row * strides[at + 1], windows);
      const int64_t columns = block[0] * taps;
      const int64_t depth = block.elements() / columns;
      gemm.multiply_unpacked(
          {.rows = outputs,
           .columns = columns,
           .depth = depth,
           .a = {dy + item * dy_strides[0] + row * dy_strides[2], dy_strides[1], 1},
           .c = dw,
           .c_row_stride = inputs * taps,
           .start = {index == first ? nullptr : dw, inputs * taps, 1}},
          {windows, 1, depth});
    }
  }
};

bool correlates_rows(const Convolution& conv) {
  return conv.is_depthwise() && conv.x.dtype == DType::kFloat32 && conv.window.size() <= 2 &&
         conv.window.back().stride <= 2 && conv.window.back().output >= lanes_of(conv.x.dtype);
}

// A depthwise window is used once, so gathering it would cost more than its products.
Operand plan_correlations(PlanContext& ctx, Convolution& conv, const Operand& dy) {
  const Operand dw = ctx.allocate(dy.dtype, conv.w.shape);
  if (conv.window.size() == 1) {
    conv.window.insert(conv.window.begin(), WindowAxis{});
    conv.x = conv.x.unsqueezed(2);
  }
  Operand x = store_padding(ctx, conv.x, conv.window, 1, false);
  if (x.strides[3] != 1) x = ctx.dense(x);
  const WindowAxis rows = conv.window[0];
  const WindowAxis columns = conv.window[1];
  const Correlation whole{.x_item_stride = x.strides[0],
                          .x_row_stride = rows.stride * x.strides[2],
                          .y_item_stride = dy.elements() / dy.shape[0],
                          .items = dy.shape[0],
                          .columns = columns.output,
                          .stride = columns.stride,
                          .dilation = columns.dilation,
                          .taps = columns.kernel};
  const int threads =
      useful_threads(ctx.settings().threads,
                     2 * static_cast<double>(dy.elements()) * static_cast<double>(dw.strides[0]));
  const auto run = [=, channel_stride = x.strides[1], row_stride = x.strides[2]](
                       const StepArgs& args, int64_t channel, int64_t tap) {
    // The first output whose tap reads this input row or a later one.
    const auto output_at = [&](int64_t input) {
      const int64_t distance = std::max<int64_t>(input + rows.pad - tap * rows.dilation, 0);
      return std::min(ceil_div(distance, rows.stride), rows.output);
    };
    const int64_t first = output_at(0);
    Correlation part = whole;
    part.rows = output_at(rows.input) - first;
    const int64_t row = part.rows > 0 ? rows.first_input(first) + tap * rows.dilation : 0;
    part.x = args.in<float>(0) + channel * channel_stride + row * row_stride;
    part.y = args.in<float>(1) + (channel * rows.output + first) * whole.columns;
    part.sums = args.out<float>(0) + (channel * rows.kernel + tap) * whole.taps;
    kernels<CorrelationKernels>().correlate(part);
  };
  ctx.step({x, ctx.dense(dy)}, {dw}, [=, channels = conv.groups](const StepArgs& args) {
    parallel_ranges(threads, channels * rows.kernel, 1, [&](int64_t begin, int64_t end) {
      for (int64_t line = begin; line < end; ++line) {
        if (line % 16 == 15) check_interrupt();
        run(args, line / rows.kernel, line % rows.kernel);
      }
    });
  });
  return dw;
}

}  // namespace

Operand plan_weight_gradient(PlanContext& ctx, Convolution conv, const Operand& dy) {
  if (conv.x.elements() == 0 || dy.elements() == 0) return {};
  if (correlates_rows(conv)) return plan_correlations(ctx, conv, dy);
  Operand x = store_padding(ctx, conv.x, conv.window, 0, false);
  if (is_channels_last(x)) x = ctx.dense(x);
  Shape shape{x.shape[1], x.shape[0]};
  Shape strides{x.strides[1], x.strides[0]};
  for (int i = 0; i < std::ssize(conv.window); ++i) {
    const WindowAxis& axis = conv.window[i];
    shape.insert(i + 1, axis.kernel);
    strides.insert(i + 1, axis.kernel > 1 ? axis.dilation * x.strides[i + 2] : 0);
    shape.push_back(axis.output);
    strides.push_back(axis.output > 1 ? axis.stride * x.strides[i + 2] : 0);
  }
  const int64_t weights = conv.w.elements();
  const int64_t inputs = conv.w.shape[1];
  const int64_t taps = weights / conv.w.shape[0] / inputs;
  const int64_t positions = dy.elements() / dy.shape[1];
  const int64_t row_size = positions / dy.shape[0] / dy.shape[2];
  const int threads = useful_threads(ctx.settings().threads,
                                     static_cast<double>(positions) * static_cast<double>(weights));
  const int64_t channels = std::clamp<int64_t>(kBlockTaps / taps, 1, inputs);
  const int64_t rows = std::max<int64_t>(
      std::min(kBlockElements / (channels * taps), kBlockPositions) / row_size, 1);
  const int64_t items = std::clamp<int64_t>(rows / dy.shape[2], 1, dy.shape[0]);
  const Operand lying = items == 1 ? ctx.dense(dy) : ctx.dense(dy.swapped(0, 1)).swapped(0, 1);
  Operand partials;
  dispatch_float(x.dtype, [&]<class T>() {
    WeightGradientStep<T> step{.shape = shape,
                               .strides = strides,
                               .groups = conv.groups,
                               .inputs = inputs,
                               .outputs = conv.group_outputs(),
                               .taps = taps,
                               .dy_strides = lying.strides,
                               .block_items = items,
                               .block_rows = std::min(rows, dy.shape[2])};
    step.shares = std::clamp<int64_t>(std::min(kMostTasks / x.shape[1], kPartialElements / weights),
                                      1, step.blocks());
    step.block_channels =
        std::min(channels, ceil_div(inputs, ceil_div(threads, conv.groups * step.shares)));
    step.threads = static_cast<int>(std::min<int64_t>(threads, step.tasks()));
    const Operand scratch = ctx.allocate(
        x.dtype, {step.threads, channels * taps, step.block_items, step.block_rows, row_size});
    step.scratch_stride = scratch.strides[0];
    partials = ctx.allocate(x.dtype, {step.shares, weights});
    ctx.step({x, lying}, {partials, scratch}, step);
  });
  if (partials.shape[0] > 1) {
    partials = ctx.apply("ReduceSum", {partials, ctx.constant(ints_tensor({0}))});
  }
  return ctx.reshape(partials, conv.w.shape);
}

}  // namespace recurra
