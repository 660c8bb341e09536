#include "ops/window/separable_pool.h"

#include <cmath>
#include <functional>
#include <limits>

#include "base/interrupt.h"
#include "kernels/isa.h"
#include "kernels/pool.h"
#include "ops/shapes.h"
#include "ops/window/axis_pass.h"

namespace recurra {
namespace {

AxisPass pass_along(const PlanContext& ctx, const Shape& shape, int at, const WindowAxis& axis) {
  return {
      ctx, shape, at,
      static_cast<double>(axis.output) * static_cast<double>(std::min(axis.kernel, axis.input))};
}

double scale_of(WindowAxis axis, int64_t position, Pooling pooling) {
  if (pooling == Pooling::kMaximum || pooling == Pooling::kSum) return 1;
  if (pooling == Pooling::kMeanWithPadding) {
    // Where ceil_mode lets a window overhang the padding, PyTorch leaves those taps uncounted. It
    // has no dilated form, and for that ONNX's conformance tests count them.
    if (axis.dilation > 1) return 1 / static_cast<double>(axis.kernel);
    axis.input += axis.pad + axis.pad_end;
    axis.pad = 0;
  }
  return 1 / static_cast<double>(std::max<int64_t>(axis.taps(position).size(), 1));
}

// Calls body(run, offset in x, offset in y). Windows that meet padding go one by one, and those
// between them in runs that are short enough to be interrupted.
void for_each_run(const AxisPass& pass, const WindowAxis& axis, Pooling pooling,
                  FunctionRef<void(const PoolRun&, int64_t, int64_t)> body) {
  const int64_t whole_end = (axis.input + axis.pad - axis.extent()) / axis.stride + 1;
  const int64_t window_steps = std::max<int64_t>(std::min(axis.kernel, axis.input) * pass.inner, 1);
  // Long enough to fill the vectors.
  const int64_t longest = std::max<int64_t>(InterruptMeter::kStepsBetweenChecks / window_steps,
                                            ceil_div(64, std::max<int64_t>(pass.inner, 1)));
  pass.for_each_block([&](int64_t plane, int64_t planes) {
    InterruptMeter meter;
    for (int64_t position = 0; position < axis.output;) {
      const TapRange taps = axis.taps(position);
      const int64_t end = taps.size() == axis.kernel
                              ? std::min({whole_end, axis.output, position + longest})
                              : position + 1;
      const int64_t first =
          taps.size() > 0 ? axis.first_input(position) + taps.begin * axis.dilation : 0;
      body({.planes = planes,
            .x_plane_stride = axis.input * pass.inner,
            .y_plane_stride = axis.output * pass.inner,
            .outputs = end - position,
            .inner = pass.inner,
            .step = axis.stride * pass.inner,
            .taps = taps.size(),
            .tap_stride = axis.dilation * pass.inner,
            .scale = scale_of(axis, position, pooling)},
           (plane * axis.input + first) * pass.inner,
           (plane * axis.output + position) * pass.inner);
      meter.count((end - position) * window_steps);
      position = end;
    }
  });
}

// The axis that is last in memory while a pool works, and so fills the vectors.
struct LaneAxis {
  // `lying` is the pool's input or its result.
  LaneAxis(const Operand& lying, const Window& window) : last(lying.rank() - 1), axis(last) {
    const int64_t lanes = kernels<PoolKernels<float>>().lanes * 4 / size_of(lying.dtype);
    const WindowAxis& row = window.back();
    const bool rows_join =
        !row.meets_padding() && (row.output * row.stride == row.input || row.output == 1);
    const int64_t whole_windows = row.output - (row.meets_padding() ? 2 : 0);
    const bool pools_columns =
        !std::all_of(window.begin(), window.end() - 1, std::mem_fn(&WindowAxis::is_pointwise));
    const bool is_narrow = (pools_columns && row.input < lanes) ||
                           (!rows_join && whole_windows < lanes && row.kernel < 2 * lanes);
    if (is_channels_last(lying) || (is_narrow && lying.shape[1] >= lanes)) {
      axis = 1;
    } else if (is_narrow) {
      int64_t longest = 2 * lanes - 1;
      for (int at = 0; at < last; ++at) {
        const int64_t size = at < 2 ? lying.shape[at] : window[at - 2].output;
        if (size <= longest) continue;
        longest = size;
        axis = at;
      }
    }
  }

  Operand moved(const Operand& x) const { return move_axis(x, axis, last); }
  Operand restored(const Operand& y) const { return move_axis(y, last, axis); }
  // Where an axis is after the move.
  int place(int at) const { return at == axis ? last : at > axis ? at - 1 : at; }

  int last;
  int axis;
};

Operand pool_axis(PlanContext& ctx, const Operand& x, int at, const WindowAxis& axis,
                  Pooling pooling) {
  if (axis.is_pointwise()) return x;
  const Operand y = ctx.allocate(x.dtype, resized(x.shape, at, axis.output));
  dispatch_float(x.dtype, [&]<class T>() {
    const auto& table = kernels<PoolKernels<T>>();
    const auto kernel = pooling == Pooling::kMaximum ? table.maximum : table.sum;
    ctx.step({ctx.dense(x)}, {y},
             [=, pass = pass_along(ctx, x.shape, at, axis)](const StepArgs& args) {
               for_each_run(pass, axis, pooling, [&](const PoolRun& run, int64_t from, int64_t to) {
                 kernel(run, args.in<T>(0) + from, args.out<T>(0) + to);
               });
             });
  });
  return y;
}

// Only a maximum needs x, the input of `pool_axis`.
Operand pool_axis_gradient(PlanContext& ctx, const Operand& x, const Operand& dy, int at,
                           const WindowAxis& axis, Pooling pooling) {
  if (axis.is_pointwise()) return dy;
  const Operand dx = ctx.zeros(dy.dtype, resized(dy.shape, at, axis.input));
  dispatch_float(dy.dtype, [&]<class T>() {
    ctx.step({ctx.dense(x), ctx.dense(dy)}, {dx},
             [=, pass = pass_along(ctx, dy.shape, at, axis)](const StepArgs& args) {
               const auto& table = kernels<PoolKernels<T>>();
               for_each_run(pass, axis, pooling, [&](const PoolRun& run, int64_t to, int64_t from) {
                 if (pooling == Pooling::kMaximum) {
                   table.route(run, args.in<T>(0) + to, args.in<T>(1) + from, args.out<T>(0) + to);
                 } else {
                   table.spread(run, args.in<T>(1) + from, args.out<T>(0) + to);
                 }
               });
             });
  });
  return dx;
}

// One line of `inner` windows. A missing `x_indices` stands for zeros.
template <class T>
void first_maxima(const T* x, const int64_t* x_indices, const WindowAxis& axis, int64_t position,
                  int64_t inner, int64_t weight, T* y, int64_t* y_indices) {
  const TapRange taps = axis.taps(position);
  const int64_t first = axis.first_input(position);
  for (int64_t i = 0; i < inner; ++i) {
    T best = -std::numeric_limits<T>::infinity();
    int64_t chosen = first + taps.begin * axis.dilation;
    for (int64_t tap = taps.begin; tap < taps.end; ++tap) {
      const int64_t at = first + tap * axis.dilation;
      const T value = x[at * inner + i];
      if (!(value <= best)) {
        best = value;
        chosen = at;
      }
      if (std::isnan(value)) break;
    }
    y[i] = best;
    const int64_t earlier = taps.size() == 0       ? -1
                            : x_indices != nullptr ? x_indices[chosen * inner + i]
                                                   : 0;
    y_indices[i] = earlier < 0 ? -1 : earlier + chosen * weight;
  }
}

}  // namespace

Operand plan_pool(PlanContext& ctx, Operand x, const Window& window, Pooling pooling) {
  const LaneAxis lanes(x, window);
  x = lanes.moved(x);
  for (int at = 2; at < x.rank(); ++at) {
    x = pool_axis(ctx, x, lanes.place(at), window[at - 2], pooling);
  }
  return lanes.restored(x);
}

Operand plan_pool_gradient(PlanContext& ctx, Operand dy, const Window& window, Pooling pooling) {
  const LaneAxis lanes(dy, window);
  dy = lanes.moved(dy);
  for (int at = dy.rank() - 1; at >= 2; --at) {
    dy = pool_axis_gradient(ctx, {}, dy, lanes.place(at), window[at - 2], pooling);
  }
  return lanes.restored(dy);
}

// The last axis goes first, so that ties fall to the first element in row-major order. Each pass
// adds its axis's share of the index, and the last one also where the channel starts.
Maxima plan_maxima(PlanContext& ctx, const Operand& x, const Window& window, bool column_major) {
  Maxima maxima{ctx.dense(x), {}};
  const Shape strides = dense_strides(x.shape);
  for (int at = x.rank() - 1; at >= 2; --at) {
    const WindowAxis axis = window[at - 2];
    const Shape shape = resized(maxima.values.shape, at, axis.output);
    const AxisPass pass = pass_along(ctx, shape, at, axis);
    const Maxima next{ctx.allocate(x.dtype, shape), ctx.allocate(DType::kInt64, shape)};
    const int64_t weight = column_major ? strides[1] / strides[at - 1] : strides[at];
    const int64_t plane_weight = at == 2 ? strides[1] : 0;
    dispatch_float(x.dtype, [&]<class T>() {
      const auto run_plane = [=](const StepArgs& args, int64_t plane) {
        const int64_t from = plane * axis.input * pass.inner;
        const int64_t to = plane * axis.output * pass.inner;
        const auto* earlier = args.in<int64_t>(1);
        int64_t* indices = args.out<int64_t>(1) + to;
        InterruptMeter meter;
        for (int64_t o = 0; o < axis.output; ++o) {
          meter.count(std::min(axis.kernel, axis.input) * pass.inner);
          first_maxima(args.in<T>(0) + from, earlier != nullptr ? earlier + from : nullptr, axis, o,
                       pass.inner, weight, args.out<T>(0) + to + o * pass.inner,
                       indices + o * pass.inner);
        }
        for (int64_t i = 0; plane_weight != 0 && i < axis.output * pass.inner; ++i) {
          if (indices[i] >= 0) indices[i] += plane * plane_weight;
        }
      };
      ctx.step({maxima.values, maxima.indices}, {next.values, next.indices},
               [=](const StepArgs& args) {
                 pass.for_each_block([&](int64_t first, int64_t count) {
                   for (int64_t plane = first; plane < first + count; ++plane)
                     run_plane(args, plane);
                 });
               });
    });
    maxima = next;
  }
  return maxima;
}

// Ties fall as they do in `plan_maxima`.
Operand plan_maxima_gradient(PlanContext& ctx, const Operand& x, Operand dy, const Window& window) {
  const LaneAxis lanes(x, window);
  std::vector<Operand> inputs{ctx.dense(lanes.moved(x))};
  dy = lanes.moved(dy);
  for (int at = x.rank() - 1; at > 2; --at) {
    inputs.push_back(
        pool_axis(ctx, inputs.back(), lanes.place(at), window[at - 2], Pooling::kMaximum));
  }
  for (int at = 2; at < x.rank(); ++at, inputs.pop_back()) {
    dy = pool_axis_gradient(ctx, inputs.back(), dy, lanes.place(at), window[at - 2],
                            Pooling::kMaximum);
  }
  return lanes.restored(dy);
}

}  // namespace recurra
