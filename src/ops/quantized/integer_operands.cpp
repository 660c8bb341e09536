#include "ops/quantized/integer_operands.h"

#include <algorithm>

#include "base/interrupt.h"
#include "kernels/isa.h"
#include "ops/arguments.h"
#include "ops/math/memory_order.h"
#include "ops/quantized/engine_ops.h"
#include "ops/shapes.h"

namespace recurra {

Operand plan_grid(PlanContext& ctx, const Operand& scale, const Operand& zero) {
  if (!scale) return {};
  if (scale.dtype != DType::kFloat32 || scale.elements() != 1 || !is_byte(zero.dtype) ||
      zero.elements() != 1) {
    fail("the input has no grid of bytes. Give it one scale of float32, and one zero point.");
  }
  return ctx.derive("grid", {scale, zero}, [&] {
    const Operand grid = ctx.allocate(DType::kFloat32, {2});
    ctx.step({scale, zero}, {grid},
             [sign = zero.dtype == DType::kInt8 ? 0x80 : 0](const StepArgs& args) {
               *args.out<ByteGrid>(0) = {*args.in<float>(0),
                                         static_cast<float>(*args.in<std::uint8_t>(1) ^ sign)};
             });
    return grid;
  });
}

Operand plan_bytes(PlanContext& ctx, const Operand& x, const Operand& grid) {
  const Shape order = math::memory_order(x.shape, x.strides);
  const Operand lying = ctx.dense(x.transposed(order));
  const Operand bytes = ctx.allocate(DType::kUint8, lying.shape);
  ctx.step({lying, grid}, {bytes},
           [count = x.elements(), round = kernels<IntegerKernels>().round](const StepArgs& args) {
             round(args.in<float>(0), count, *args.in<ByteGrid>(1), args.out<std::uint8_t>(0));
           });
  return bytes.transposed(inverse(order));
}

std::optional<Operand> along_axis(const Operand& x, const Shape& shape, int axis) {
  const int added = shape.rank() - x.rank();
  if (added < 0) return {};
  Operand line = x;
  line.shape = {shape[axis]};
  line.strides = {0};
  for (int own = 0; own < x.rank(); ++own) {
    if (x.shape[own] == 1) continue;
    if (own + added != axis || x.shape[own] != shape[axis]) return {};
    line.strides = {x.strides[own]};
  }
  return line;
}

IntegerWeights::IntegerWeights(const Operand& given, const Operand& scale, const Operand& zero,
                               int axis)
    : bytes(move_axis(given, axis, 0)) {
  if (!is_byte(given.dtype) || given.elements() == 0 || scale.dtype != DType::kFloat32) {
    fail("it has weights of ", given.dtype, " and shape ", given.shape, ", with scales of ",
         scale.dtype, ". Give it some bytes, with scales of float32.");
  }
  require_same_dtype(given.dtype, zero.dtype);
  const auto per_channel = [&](const Operand& x) {
    if (const auto line = along_axis(x, given.shape, axis)) return *line;
    fail("its weights have shape ", given.shape, ", and their scale or zero point ", x.shape,
         ". Give one for each output channel.");
  };
  scales = per_channel(scale);
  if (zero) zeros = per_channel(zero);
}

Operand IntegerWeights::pack(PlanContext& ctx, const IntegerGemm& kernels, int64_t blocks,
                             int64_t padded) const {
  const std::string key = message("integers", blocks, ",", padded, ",",
                                  static_cast<int>(&kernels == &integer_gemm(false)));
  return ctx.derive(key, {bytes, scales, zeros}, [&] {
    const int64_t channels = bytes.shape[0];
    const int64_t depth = bytes.elements() / channels;
    const int64_t size = kernels.gemm.packed_elements(depth, padded);
    const Operand matrix = ctx.reshape(bytes, {channels, depth});
    const Operand packed = ctx.allocate(DType::kFloat32, {blocks * size});
    const Operand offsets =
        zeros ? ctx.cast(zeros, DType::kInt32) : ctx.zeros(DType::kInt32, {channels});
    ctx.step({matrix, ctx.dense(scales), offsets}, {packed},
             [=, &kernels, columns = channels / blocks](const StepArgs& args) {
               std::fill_n(args.out<float>(0), blocks * size, 0.0F);
               for (int64_t block = 0; block < blocks; ++block) {
                 check_interrupt();
                 const int64_t first = block * columns;
                 kernels.pack({{args.in<std::uint8_t>(0) + first * matrix.strides[0],
                                matrix.strides[1], matrix.strides[0]},
                               matrix.dtype == DType::kInt8,
                               args.in<float>(1) + first,
                               args.in<int32_t>(2) + first},
                              depth, columns, args.out<float>(0) + block * size);
               }
             });
    return packed;
  });
}

}  // namespace recurra
