// MatMulInteger and ConvInteger, where their sums are read as integers. Float64 holds those
// exactly. Where they are scaled to floats, passes/quantization puts the int8 kernels in their
// place.

#include "ops/arguments.h"
#include "ops/quantized/engine_ops.h"
#include "ops/quantized/registry.h"
#include "ops/table.h"

namespace recurra {
namespace {

template <bool kConvolves>
class ExactProduct final : public Op {
 public:
  explicit ExactProduct(AttributeReader& attributes)
      : attributes_(attributes.node().attributes), plain_(find_op(kPlain)->make(attributes)) {}

  void plan(PlanContext& ctx) const override {
    // A list of zero points goes with the rows of A, the columns of B, or W's output channels.
    const Operand a = centred(ctx, 0, kConvolves ? ctx.view(0).rank() - 2 : 1);
    const Operand b = centred(ctx, 1, kConvolves ? ctx.view(1).rank() - 1 : 0);
    const Operand sums = ctx.apply(kPlain, {a, b}, attributes_);
    ctx.set_output(0, ctx.cast(ctx.apply("Round", {sums}), DType::kInt32));
  }

  int follow_axis(const AxisQuery& query) const override {
    return query.input < 2 ? plain_->follow_axis(query) : kUntracedAxis;
  }
  std::optional<std::vector<ProductWork>> products(const TypedNode& node) const override {
    return plain_->products(node);
  }

 private:
  static constexpr const char* kPlain = kConvolves ? "Conv" : "MatMul";

  // A factor less its zero point. If that is a list, `later_axes` follow the one that it goes with.
  static Operand centred(PlanContext& ctx, int index, int later_axes) {
    const Operand factor = ctx.view(index);
    Operand zero = ctx.view(index + 2);
    if (!is_byte(factor.dtype)) {
      fail(ctx.input_name(index), " is ", factor.dtype, ". Quantise it to int8 or uint8.");
    }
    require_same_dtype(factor.dtype, zero.dtype);
    if (!zero) return ctx.cast(factor, DType::kFloat64);
    if (zero.elements() == 1) zero = ctx.reshape(zero, {});
    for (int added = 0, rank = zero.rank(); rank == 1 && added < later_axes; ++added)
      zero = zero.unsqueezed(1);
    return ctx.derive("centred", {factor, zero}, [&] {
      return ctx.apply("Sub", {ctx.cast(factor, DType::kFloat64),
                               ctx.cast(zero, DType::kFloat64).broadcast_to(factor.shape)});
    });
  }

  Attributes attributes_;
  std::unique_ptr<Op> plain_;
};

}  // namespace

void add_exact_product_ops(OpTable& table) {
  using enum InputRole;
  OpDef row{.type = "MatMulInteger",
            .make = make<ExactProduct<false>>,
            .kind = OpKind::kProduct,
            .roles = {kFactor, kFactor, kData},
            .min_inputs = 2,
            .max_inputs = 4};
  table.push_back(row);
  row.type = "ConvInteger";
  row.make = make<ExactProduct<true>>;
  table.push_back(row);
}

}  // namespace recurra
