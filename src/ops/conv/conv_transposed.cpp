// A transposed convolution is a convolution with flipped taps. With a stride, each phase of the
// output has its own share of the taps: phases become output channels, and are interleaved after.

#include "ops/conv/convolution.h"
#include "ops/shapes.h"

namespace recurra {
namespace {

int64_t floor_div(int64_t value, int64_t by) { return value / by - (value % by < 0 ? 1 : 0); }

int64_t taps_per_phase(const WindowAxis& axis) {
  return axis.stride == 1 ? axis.kernel : ceil_div(axis.extent(), axis.stride);
}

// The same weights, lying with their first axis last, where the kernels want the inputs. After this
// one transposition, every rearrangement of the taps moves whole rows.
Operand with_inputs_last(PlanContext& ctx, const Operand& w) {
  const int last = w.rank() - 1;
  return w.strides[0] == 1 ? w : move_axis(ctx.dense(move_axis(w, 0, last)), last, 0);
}

// From [inputs, outputs / groups, taps...] to [outputs * phases, inputs / groups, taps...].
Operand phase_weights(PlanContext& ctx, const Convolution& conv) {
  std::string key = message("conv phases ", conv.groups);
  for (const WindowAxis& axis : conv.window) key += message(" ", axis.stride, ":", axis.dilation);
  const int count = static_cast<int>(conv.window.size());
  const Operand lying = ctx.derive(key, {conv.w}, [&] {
    Shape spread_shape = conv.w.shape;
    for (int i = 0; i < count; ++i) {
      spread_shape[i + 2] = taps_per_phase(conv.window[i]) * conv.window[i].stride;
    }
    const Operand w = with_inputs_last(ctx, conv.w);
    Operand spread = w;
    if (spread_shape != conv.w.shape) {
      spread_shape.push_back(spread_shape[0]);
      spread_shape.erase(0);
      Operand taps = spread = move_axis(ctx.zeros(w.dtype, spread_shape), count + 1, 0);
      for (int i = 0; i < count; ++i) {
        const WindowAxis& axis = conv.window[i];
        taps = taps.sliced(i + 2, 0, axis.kernel, axis.stride == 1 ? 1 : axis.dilation);
      }
      ctx.copy(w, taps);
    }
    Shape split{conv.groups, conv.w.shape[0] / conv.groups, conv.w.shape[1]};
    Shape order{0, 2};
    Shape merged{conv.groups * split[2]};
    for (int i = 0; i < count; ++i) {
      const WindowAxis& axis = conv.window[i];
      split.push_back(taps_per_phase(axis));
      split.push_back(axis.stride);
      order.insert(i + 2, 2 * i + 4);
      order.push_back(2 * i + 3);
      merged[0] *= axis.stride;
      merged.push_back(taps_per_phase(axis));
    }
    order.push_back(1);
    merged.push_back(split[1]);
    Operand view = ctx.reshape(spread, split);
    for (int at = 3; at < view.rank(); at += 2) {
      view = view.sliced(at, view.shape[at] - 1, view.shape[at], -1);
    }
    return ctx.reshape(ctx.dense(view.transposed(order)), merged);
  });
  return move_axis(lying, count + 1, 1);
}

Operand per_phase(PlanContext& ctx, const Operand& values, int64_t phases) {
  if (!values || phases == 1) return values;
  return ctx.derive(message("repeat ", phases), {values}, [&] {
    const Operand repeated =
        ctx.dense(values.unsqueezed(1).broadcast_to({values.shape[0], phases}));
    return ctx.reshape(repeated, {repeated.elements()});
  });
}

// Phases that have fewer taps than others are filled up with zeros. Whether those would cost more
// than planning each phase of this axis by itself does.
bool splits_phases(const Convolution& conv, const WindowAxis& axis) {
  const int64_t filled = round_up(axis.kernel, axis.stride);
  return axis.dilation == 1 && axis.stride <= 3 && axis.kernel > axis.stride &&
         5 * filled >= 6 * axis.kernel && axis.input >= 4 * axis.stride && conv.w.shape[1] >= 16 &&
         conv.w.shape[0] / conv.groups >= 16;
}

Operand plan_each_phase(PlanContext& ctx, const Convolution& conv, int at, const Shape& result) {
  const WindowAxis axis = conv.window[at - 2];
  const Operand w = with_inputs_last(ctx, conv.w);
  Operand y;
  for (int64_t first = 0; first < axis.stride; ++first) {
    const int64_t lag = floor_div(first + axis.pad, axis.stride);
    const int64_t tap = first + axis.pad - lag * axis.stride;
    Convolution phase = conv;
    const WindowAxis along =
        phase.window[at - 2] = {.input = ceil_div(axis.input - first, axis.stride),
                                .output = axis.output,
                                .kernel = ceil_div(axis.kernel - tap, axis.stride),
                                .pad = lag};
    phase.w = w.sliced(at, tap, along.kernel, axis.stride);
    const Operand part = plan_transposed_convolution(ctx, phase);
    if (!y) {
      y = is_channels_last(part) ? allocate_channels_last(ctx, part.dtype, result)
                                 : ctx.allocate(part.dtype, result);
    }
    ctx.copy(part, y.sliced(at, first, along.input, axis.stride));
  }
  return y;
}

}  // namespace

Operand plan_transposed_convolution(PlanContext& ctx, Convolution& conv) {
  const Window window = conv.window;
  const int64_t channels = Shape{conv.groups, conv.w.shape[1]}.elements();
  Shape result{conv.x.shape[0], channels};
  for (const WindowAxis& axis : window) result.push_back(axis.input);
  if (result.elements() == 0) return ctx.allocate(conv.x.dtype, result);
  if (conv.x.elements() == 0) {
    conv.w = ctx.allocate(conv.x.dtype, {channels, 0});
    for (WindowAxis& axis : conv.window) axis.output = axis.input;
    return plan_convolution(ctx, conv);
  }

  for (int at = 2; at < result.rank(); ++at) {
    if (splits_phases(conv, window[at - 2])) return plan_each_phase(ctx, conv, at, result);
  }
  conv.w = phase_weights(ctx, conv);
  const int64_t phases = conv.w.shape[0] / channels;
  conv.bias = per_phase(ctx, conv.bias, phases);
  conv.slopes = per_phase(ctx, conv.slopes, phases);
  for (WindowAxis& axis : conv.window) {
    const int64_t first = floor_div(axis.pad, axis.stride);
    axis = {.input = axis.output,
            .output = floor_div(axis.pad + axis.input - 1, axis.stride) - first + 1,
            .kernel = taps_per_phase(axis),
            .dilation = axis.stride == 1 ? axis.dilation : 1};
    axis.pad = axis.extent() - 1 - first;
  }
  const Operand by_phase = plan_convolution(ctx, conv);
  if (phases == 1) return by_phase;

  const int count = static_cast<int>(window.size());
  Shape split = by_phase.shape;
  split[1] = channels;
  Shape order{0, 1};
  Shape merged = split;
  for (int i = 0; i < count; ++i) {
    split.insert(i + 2, window[i].stride);
    order.push_back(count + i + 2);
    order.push_back(i + 2);
    merged[i + 2] *= window[i].stride;
  }
  Operand y = ctx.reshape(ctx.reshape(by_phase, split).transposed(order), merged);
  for (int i = 0; i < count; ++i) {
    const WindowAxis& axis = window[i];
    y = y.sliced(i + 2, axis.pad - floor_div(axis.pad, axis.stride) * axis.stride, axis.input);
  }
  return y;
}

}  // namespace recurra
