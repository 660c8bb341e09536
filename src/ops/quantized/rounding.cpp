// The ops that go between floats and the integers of a linear grid.

#include "kernels/isa.h"
#include "kernels/narrow_gemm.h"
#include "ops/math/elementwise.h"
#include "ops/math/memory_order.h"
#include "ops/quantized/engine_ops.h"
#include "ops/quantized/integer_operands.h"
#include "ops/quantized/registry.h"
#include "ops/shapes.h"
#include "ops/stream_context.h"

namespace recurra {
namespace {

using math::Formula;
using math::Term;

// The integer of `dtype` that is nearest to `steps`, a float32, plus the zero point.
Term nearest_integer(Term steps, Term zero, DType dtype) {
  const auto [least, most] = range_of(dtype);
  const Term rounded = apply(math::Primitive::kRound, steps);
  return clip(zero.present() ? rounded + cast(zero, DType::kFloat32) : rounded, least, most);
}

DType optional_dtype(AttributeReader& attributes, std::string_view name) {
  const auto code = attributes.get<int64_t>(name, 0);
  return code == 0 ? DType::kUndefined : dtype_from_onnx(code);
}

// An op whose inputs 1 and 2 are the scale and the zero point of input 0. Each is one number, a
// list along `axis`, one for each block along it, or a tensor that broadcasts.
class LinearGridOp : public Op {
 public:
  explicit LinearGridOp(AttributeReader& attributes)
      : axis_(attributes.get<int64_t>("axis", 1)),
        block_size_(attributes.get<int64_t>("block_size", 0)),
        output_dtype_(optional_dtype(attributes, "output_dtype")) {
    if (block_size_ < 0) fail("the attribute block_size is ", block_size_, ". Make it at least 0.");
  }

  int follow_axis(const AxisQuery& query) const final {
    const int rank = query.to().rank();
    const auto axis = static_cast<int>(axis_ < 0 ? axis_ + rank : axis_);
    if (block_size_ > 0) return keep_if(query.axis != axis, query.axis);
    if (query.input == 0 || query.from().rank() > 1) return query.broadcast();
    return keep_if(query.from()[0] > 1, axis);
  }

 protected:
  DType output_dtype_or(DType fallback) const {
    return output_dtype_ == DType::kUndefined ? fallback : output_dtype_;
  }

  /// Input `index`, such that it broadcasts to input 0.
  Operand parameter(PlanContext& ctx, int index) const {
    const Operand given = ctx.view(index);
    const Shape shape = ctx.view(0).shape;
    if (!given) return {};
    if (given.elements() == 1) return ctx.reshape(given, {});
    if (block_size_ == 0 && given.rank() > 1) return given.broadcast_to(shape);
    const int axis = normalize_axis(axis_, shape.rank());
    const int64_t block = std::clamp<int64_t>(block_size_, 1, std::max<int64_t>(shape[axis], 1));
    const Shape wanted =
        block_size_ == 0 ? Shape{shape[axis]} : resized(shape, axis, ceil_div(shape[axis], block));
    if (given.shape != wanted) {
      fail("its ", index == 1 ? "scale " : "zero point ", ctx.input_name(index), " has shape ",
           given.shape, ", but x has ", shape, " and the axis is ", axis_,
           ". Give it one element, or the shape ", wanted, ".");
    }
    if (block_size_ == 0) {
      Operand aligned = given;
      while (aligned.rank() < shape.rank() - axis) aligned = aligned.unsqueezed(1);
      return aligned;
    }
    const Operand blocks = given.unsqueezed(axis + 1);
    return ctx
        .reshape(blocks.broadcast_to(resized(blocks.shape, axis + 1, block)),
                 resized(shape, axis, wanted[axis] * block))
        .sliced(axis, 0, shape[axis]);
  }

 private:
  int64_t axis_;
  int64_t block_size_;
  DType output_dtype_;
};

class QuantizeLinear final : public LinearGridOp {
 public:
  explicit QuantizeLinear(AttributeReader& attributes)
      : LinearGridOp(attributes), precision_(optional_dtype(attributes, "precision")) {
    attributes.ignore("saturate");  // only for 8-bit floats
  }

  void plan(PlanContext& ctx) const override {
    const Operand zero = parameter(ctx, 2);
    const DType dtype = output_dtype_or(zero ? zero.dtype : DType::kUint8);
    require_same_dtype(dtype, zero.dtype);
    if (!is_integer(dtype) || size_of(dtype) > 2) {
      fail("it is to give ", dtype, ". Quantise to integers of 8 or 16 bits.");
    }
    Formula formula(ctx);
    const Term x = require(math::Types::kNumbers, formula.input(0));
    const Term scale = require(math::Types::kNumbers, formula.load(parameter(ctx, 1)));
    const DType named = precision_ == DType::kUndefined ? scale.dtype() : precision_;
    const DType precision = is_float(named) ? named : DType::kFloat64;
    const Term steps = formula.narrowed(cast(x, precision) / cast(scale, precision));
    const Term y = nearest_integer(cast(steps, DType::kFloat32), formula.load(zero), dtype);
    ctx.set_output(0, formula.result(cast(y, dtype)));
  }

 private:
  DType precision_;
};

class DequantizeLinear final : public LinearGridOp {
 public:
  using LinearGridOp::LinearGridOp;

  void plan(PlanContext& ctx) const override {
    Formula formula(ctx);
    const Term x = require(math::Types::kIntegers, formula.input(0));
    const Term scale = require(math::Types::kFloats, formula.load(parameter(ctx, 1)));
    const Term zero = require_like(x, formula.load(parameter(ctx, 2)));
    const DType working = math::working_type(scale.dtype());
    const Term steps = zero.present() ? cast(x, working) - cast(zero, working) : cast(x, working);
    ctx.set_output(
        0, formula.result(cast(steps * cast(scale, working), output_dtype_or(scale.dtype()))));
  }
};

Operand float_input(PlanContext& ctx) {
  const Operand x = ctx.view(0);
  if (!is_float(x.dtype)) fail("x is ", x.dtype, ". Cast it to float32.");
  return ctx.cast(x, DType::kFloat32);
}

// Sets outputs 1 and 2 to the scale and the zero point that span x, and gives them.
std::pair<Operand, Operand> plan_span(PlanContext& ctx, const Operand& x) {
  const Operand scale = ctx.output(1, DType::kFloat32, {});
  const Operand zero = ctx.output(2, DType::kUint8, {});
  ctx.step({ctx.dense(x.transposed(math::memory_order(x.shape, x.strides)))}, {scale, zero},
           [count = x.elements(), span = kernels<IntegerKernels>().span](const StepArgs& args) {
             const ByteGrid grid = span(args.in<float>(0), count);
             *args.out<float>(0) = grid.scale;
             *args.out<std::uint8_t>(1) = static_cast<std::uint8_t>(grid.zero);
           });
  return {scale, zero};
}

struct DynamicQuantizeLinear final : Op {
  void plan(PlanContext& ctx) const override {
    const Operand x = float_input(ctx);
    const auto [scale, zero] = plan_span(ctx, x);
    ctx.set_output(0, plan_bytes(ctx, x, plan_grid(ctx, scale, zero)));
  }

  int follow_axis(const AxisQuery& /*query*/) const override { return kMixedAxis; }
};

// See engine_ops.h.
class DynamicRound final : public Op {
 public:
  explicit DynamicRound(AttributeReader& attributes) : per_row_(attributes.flag("per_row")) {}

  void plan(PlanContext& ctx) const override {
    const Operand x = float_input(ctx);
    const auto [scale, zero] = plan_span(ctx, x);
    if (per_row_) return ctx.set_output(0, x);
    if (!ctx.wants_output(0)) return;
    Formula formula(ctx);
    const Term step = formula.load(scale);
    const Term offset = cast(formula.load(zero), DType::kFloat32);
    const Term integer = nearest_integer(formula.load(x) / step, offset, DType::kUint8);
    ctx.set_output(0, formula.result((integer - offset) * step));
  }

  int follow_axis(const AxisQuery& query) const override {
    return keep_if(per_row_ && query.output == 0, query.axis);
  }

  // A stream cannot know the range of the whole sequence, and that of a chunk would make results
  // depend on where the chunks are cut. A frame's own grid is never coarser than either.
  bool stream(StreamContext& ctx, const Node& node) const override {
    if (node.output(0) != kNoValue) ctx.set_timing(node.outputs[0], ctx.timing(node.inputs[0]));
    Node streamed = node;
    streamed.attributes["per_row"] = int64_t{1};
    ctx.emit(std::move(streamed));
    return true;
  }

 private:
  bool per_row_;
};

}  // namespace

void add_rounding_ops(OpTable& table) {
  const auto row = [](std::string_view type, decltype(OpDef::make) make_op) {
    return math::formula_row(type, make_op, OpKind::kOther, {InputRole::kData}, 2, 3, kNoInputs);
  };
  table.push_back(row("QuantizeLinear", make<QuantizeLinear>));
  table.push_back(row("DequantizeLinear", make<DequantizeLinear>));
  table.push_back(row(kIntegerWeightsOp, make<DequantizeLinear>));
  table.back().internal = true;
  OpDef dynamic{.type = "DynamicQuantizeLinear",
                .make = make<DynamicQuantizeLinear>,
                .kind = OpKind::kOther,
                .roles = {InputRole::kData},
                .max_outputs = 3,
                .keeps_half = true};
  table.push_back(dynamic);
  dynamic.type = kDynamicRoundOp;
  dynamic.make = make<DynamicRound>;
  dynamic.internal = true;
  table.push_back(dynamic);
}

}  // namespace recurra
