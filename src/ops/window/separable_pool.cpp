#include "ops/window/separable_pool.h"

#include <cmath>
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
  // Channels that come last stay there, where they fill the vectors.
  const int moved = is_channels_last(x) ? x.rank() - 2 : 0;
  for (int at = 1; at <= moved; ++at) x = x.swapped(at, at + 1);
  int at = moved > 0 ? 0 : 1;
  for (const WindowAxis& axis : window) x = pool_axis(ctx, x, ++at, axis, pooling);
  for (at = moved; at >= 1; --at) x = x.swapped(at, at + 1);
  return x;
}

Operand plan_pool_gradient(PlanContext& ctx, Operand dy, const Window& window, Pooling pooling) {
  for (int at = dy.rank() - 1; at >= 2; --at) {
    dy = pool_axis_gradient(ctx, {}, dy, at, window[at - 2], pooling);
  }
  return dy;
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
  std::vector<Operand> inputs{ctx.dense(x)};
  for (int at = x.rank() - 1; at > 2; --at) {
    inputs.push_back(pool_axis(ctx, inputs.back(), at, window[at - 2], Pooling::kMaximum));
  }
  for (int at = 2; at < x.rank(); ++at, inputs.pop_back()) {
    dy = pool_axis_gradient(ctx, inputs.back(), dy, at, window[at - 2], Pooling::kMaximum);
  }
  return dy;
}

}  // namespace recurra
