#include "ops/conv/convolution.h"

#include <utility>

#include "kernels/isa.h"

namespace recurra {
namespace {

// With nothing to sum, the result is that of one channel of zeros under one tap of zero.
void replace_empty_input(PlanContext& ctx, Convolution& conv) {
  for (WindowAxis& axis : conv.window) axis = {.input = axis.output, .output = axis.output};
  const Shape shape = output_shape(conv.x.shape[0], 1, conv.window);
  conv.x = ctx.zeros(conv.x.dtype, shape);
  conv.w = ctx.zeros(conv.x.dtype, output_shape(conv.w.shape[0], 1, Window(conv.window.size())));
  conv.groups = 1;
}

// Removes the first spatial axis: its positions join the batch, and its taps the channels.
Operand plan_with_one_axis_less(PlanContext& ctx, Convolution& conv) {
  Shape result = conv.result_shape();
  Window first{conv.window[0]};
  Operand x = store_padding(ctx, conv.x, first, 0, false);
  const WindowAxis axis = first[0];
  const int64_t stride = x.strides[2];
  x.shape[2] = axis.kernel;
  x.strides[2] = axis.kernel > 1 ? axis.dilation * stride : 0;
  x.shape.insert(1, axis.output);
  x.strides.insert(1, axis.output > 1 ? axis.stride * stride : 0);
  const auto merged = [&](const Operand& operand, int at) {
    Shape shape = operand.shape;
    shape[at] = Shape{shape[at], shape[at + 1]}.elements();
    shape.erase(at + 1);
    return ctx.reshape(operand, shape);
  };
  conv.x = merged(merged(ctx.dense(x), 0), 1);
  conv.w = merged(conv.w, 1);
  if (conv.residual) conv.residual = merged(conv.residual.swapped(1, 2), 0);
  conv.window.erase(conv.window.begin());
  std::swap(result[1], result[2]);
  return ctx.reshape(plan_convolution(ctx, conv), result).swapped(1, 2);
}

// Drops the inputs that lie between all windows' taps.
void skip_unread_inputs(Operand& x, int at, WindowAxis& axis) {
  if (axis.kernel == 1) axis.dilation = axis.stride;
  if (axis.output == 1) axis.stride = axis.dilation;
  const int64_t step = axis.stride;
  if (step == 1 || step != axis.dilation) return;
  const int64_t first = (step - axis.pad % step) % step;
  axis.input = ceil_div(std::max<int64_t>(axis.input - first, 0), step);
  x = x.sliced(at, first, axis.input, step);
  axis.pad = (axis.pad + first) / step;
  axis.stride = axis.dilation = 1;
}

// Compares rough counts of vector operations. A change of layout costs about one per element.
bool prefers_channels(const Convolution& conv) {
  const int64_t lanes = lanes_of(conv.x.dtype);
  const WindowAxis& rows = conv.window[0];
  const WindowAxis& columns = conv.window[1];
  const auto real = [](int64_t count) { return static_cast<double>(count); };
  const double batch = real(conv.x.shape[0]);
  const double positions = batch * real(rows.output * columns.output);
  const double outputs = real(conv.w.shape[0]);
  const double depth = real(conv.w.elements()) / outputs;
  const double inputs = real(conv.x.elements());
  const bool channels_last = is_channels_last(conv.x);

  const bool one_row = columns.is_pointwise() && (rows.stride == 1 || columns.output == 1);
  const WindowAxis& along = one_row ? rows : columns;
  const int64_t width = one_row ? rows.output * columns.output : columns.output;
  const double vectors = positions / real(width) * real(ceil_div(width, lanes));
  // Fewer than two vectors wait on their own sums, and partial ones are stored in pieces.
  double across_positions =
      outputs * (std::max(vectors, 2.0) * depth + (width < lanes ? 20 : 2) * vectors);
  if (channels_last || along.stride > 2) across_positions += inputs;
  const bool depthwise = conv.is_depthwise();
  // Whatever wanted the channels last will want the result's so too.
  if (depthwise && channels_last && outputs > 1) across_positions += outputs * positions;
  // A short row of one channel shares no load.
  if (depthwise && width < lanes) across_positions += outputs * vectors * depth;

  const double channel_vectors = depthwise
                                     ? real(ceil_div(conv.groups, lanes))
                                     : real(conv.groups * ceil_div(conv.group_outputs(), lanes));
  double across_channels = channel_vectors * positions * (depthwise ? 2 * depth + 6 : depth + 4);
  if (!depthwise) across_channels += real(conv.groups) * 100;
  // Nor does a single vector of channels.
  if (!depthwise && conv.group_outputs() <= lanes)
    across_channels += channel_vectors * positions * depth / 3;
  if (depthwise && !channels_last) across_channels += inputs;
  if (!channels_last && outputs > 1 && positions > batch) across_channels += outputs * positions;
  return across_channels < across_positions;
}

// Whether the kernel across positions should scale the weights, in place of the many more inputs.
bool gate_fits_weights(const Convolution& conv) {
  return conv.groups == 1 && conv.window.size() == 2 && conv.x.elements() > 0 &&
         std::ranges::all_of(conv.window, &WindowAxis::is_pointwise) &&
         2 * conv.w.elements() < conv.x.elements() / conv.x.shape[0] && !prefers_channels(conv);
}

Convolution with_axes_swapped(Convolution conv) {
  std::swap(conv.window[0], conv.window[1]);
  for (Operand* operand : {&conv.x, &conv.w, &conv.residual}) {
    if (*operand) *operand = operand->swapped(2, 3);
  }
  return conv;
}

// Whether a cost of Winograd's is clearly below that of the plain sums.
bool beats_plain_sums(const Convolution& conv, double cost) {
  const WindowAxis& rows = conv.window[0];
  const WindowAxis& columns = conv.window[1];
  return 1.15 * cost < static_cast<double>(conv.x.shape[0] * rows.output * columns.output) *
                           static_cast<double>(std::min(rows.kernel, rows.input) * columns.kernel);
}

Operand plan_two_axes(PlanContext& ctx, Convolution& conv) {
  const double along_rows = winograd_cost(ctx, conv);
  const double in_squares = winograd_squares_cost(ctx, conv);
  if (beats_plain_sums(conv, std::min(along_rows, in_squares))) {
    return in_squares < along_rows ? plan_winograd_squares(ctx, conv) : plan_winograd(ctx, conv);
  }
  if (conv.window[1].output == 1 && conv.window[0].kernel >= 3 && conv.groups == 1) {
    const Convolution swapped = with_axes_swapped(conv);
    if (beats_plain_sums(swapped, winograd_cost(ctx, swapped))) {
      return plan_winograd(ctx, swapped).swapped(2, 3);
    }
  }
  const auto plan = prefers_channels(conv) ? plan_across_channels : plan_across_positions;
  return plan(ctx, conv);
}

}  // namespace

int64_t lanes_of(DType dtype) {
  return dtype == DType::kFloat32 ? kernels<ConvPositionKernels<float>>().lanes
                                  : kernels<ConvPositionKernels<double>>().lanes;
}

Operand plan_activation(PlanContext& ctx, const Operand& x, const ConvActivation& activation,
                        Operand slopes, int spatial_axes) {
  const double a = activation.a;
  const double b = activation.b;
  if (activation.kind == ConvActivation::kNone) return x;
  if (activation.kind == ConvActivation::kLeaky) {
    while (slopes.rank() <= spatial_axes) slopes = slopes.unsqueezed(1);
    return ctx.apply("PRelu", {x, slopes});
  }
  if (activation.kind == ConvActivation::kClamp) {
    return ctx.apply("Clip", {x, ctx.scalar(a, x.dtype), ctx.scalar(b, x.dtype)});
  }
  const Operand gate = ctx.apply("HardSigmoid", {x}, {{"alpha", a}, {"beta", b}});
  return activation.kind == ConvActivation::kHardSwish ? ctx.apply("Mul", {x, gate}) : gate;
}

Operand plan_convolution(PlanContext& ctx, Convolution& conv) {
  const Shape result = conv.result_shape();
  if (result.elements() == 0) return ctx.allocate(conv.x.dtype, result);
  conv.bias = ctx.dense(conv.bias);
  conv.slopes = ctx.dense(conv.slopes);
  if (conv.gate) {
    if (gate_fits_weights(conv) && !int8_pays(ctx, conv)) return plan_across_positions(ctx, conv);
    conv.x = ctx.apply("Mul", {conv.x, std::exchange(conv.gate, {})});
  }
  if (conv.x.elements() == 0) replace_empty_input(ctx, conv);
  if (int8_pays(ctx, conv)) return plan_int8_convolution(ctx, conv);
  if (conv.window.size() > 2) return plan_with_one_axis_less(ctx, conv);

  const bool one_axis = conv.window.size() == 1;
  if (one_axis) {
    conv.window.emplace_back();
    conv.x = conv.x.unsqueezed(3);
    conv.w = conv.w.unsqueezed(3);
    if (conv.residual) conv.residual = conv.residual.unsqueezed(3);
  }
  skip_unread_inputs(conv.x, 2, conv.window[0]);
  if (conv.x.elements() == 0) replace_empty_input(ctx, conv);
  const Operand y = plan_two_axes(ctx, conv);
  return one_axis ? y.indexed(3, 0) : y;
}

}  // namespace recurra
