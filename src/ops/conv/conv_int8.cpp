// Under Precision::kInt8, a convolution of many channels is a matrix product with a row for each
// window. Each row is rounded to its own range, so a result depends on no other batch item or
// chunk.

#include "kernels/narrow_gemm.h"
#include "ops/conv/convolution.h"
#include "ops/product/product.h"

namespace recurra {

bool int8_pays(PlanContext& ctx, const Convolution& conv) {
  // The filter bank of a waveform or an image has few channels, and is the most sensitive layer.
  if (ctx.settings().precision != Precision::kInt8 || conv.x.dtype != DType::kFloat32 ||
      conv.groups != 1 || conv.window.size() > 2 || conv.w.shape[1] < 16 || !ctx.is_known(conv.w)) {
    return false;
  }
  // Costs are shares of a float multiply-add. Winograd's method makes that cheaper too.
  double floats = 1;
  for (const WindowAxis& axis : conv.window) {
    if (axis.kernel >= 3 && axis.stride == 1 && axis.dilation == 1) floats *= 0.65;
  }
  const auto outputs = static_cast<double>(conv.w.shape[0]);
  const double depth = static_cast<double>(conv.w.elements()) / outputs;
  const double rounding = 20 / outputs;
  const double finishing = 32 / depth;
  return (has_dot_product(Precision::kInt8) ? 0.3 : 0.55) + rounding + finishing < floats;
}

Operand plan_int8_convolution(PlanContext& ctx, Convolution& conv) {
  const int last = conv.x.rank() - 1;
  const int64_t outputs = conv.w.shape[0];
  const int64_t depth = conv.w.elements() / outputs;
  // [batch, positions..., taps..., channels]
  Operand windows = ctx.dense(move_axis(store_padding(ctx, conv.x, conv.window, 0, true), 1, last));
  Shape rows = windows.shape;
  rows[last] = depth;
  for (int at = 1; at < last; ++at) {
    const WindowAxis& axis = conv.window[at - 1];
    const int64_t stride = windows.strides[at];
    rows[at] = windows.shape[at] = axis.output;
    windows.strides[at] = axis.output > 1 ? axis.stride * stride : 0;
    windows.shape.insert(last + at - 1, axis.kernel);
    windows.strides.insert(last + at - 1, axis.kernel > 1 ? axis.dilation * stride : 0);
  }
  const Operand lying = move_axis(conv.w, 1, last);
  const Operand filters = ctx.reshape(
      lying.is_dense() ? lying : ctx.derive("conv rows", {lying}, [&] { return ctx.dense(lying); }),
      {outputs, depth});
  Operand y = move_axis(
      plan_product(ctx, ctx.reshape(windows, rows), filters.swapped(0, 1), conv.bias), last, 1);
  if (conv.residual) y = ctx.apply("Add", {y, conv.residual});
  return plan_activation(ctx, y, conv.activation, conv.slopes, last - 1);
}

}  // namespace recurra
