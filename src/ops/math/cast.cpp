#include "ops/math/elementwise.h"
#include "ops/math/registry.h"

namespace recurra::math {
namespace {

/// These only apply to 8-bit floats, which the engine refuses.
void ignore_float8_options(AttributeReader& attributes) {
  attributes.ignore("saturate");
  attributes.ignore("round_mode");
}

class Cast final : public ElementwiseOp {
 public:
  explicit Cast(AttributeReader& attributes)
      : to_(dtype_from_onnx(attributes.require<int64_t>("to"))) {
    ignore_float8_options(attributes);
  }

  Term compute(Terms x) const override { return cast(x[0], to_); }
  std::vector<Term> differentiate(Terms /*x*/, Term /*y*/, Term g) const override { return {g}; }

 private:
  DType to_;
};

// Not an ElementwiseOp: fused, it would hide that its output is known whenever its first input is.
class CastLike final : public Op {
 public:
  explicit CastLike(AttributeReader& attributes) { ignore_float8_options(attributes); }

  void plan(PlanContext& ctx) const override {
    ctx.set_output(0, ctx.cast(ctx.view(0), ctx.view(1).dtype));
  }
  void plan_gradient(PlanContext& ctx, const Gradients& gradients) const override {
    if (!gradients.wants(0) || !is_float(gradients.input(1).dtype)) return;
    gradients.set(0, ctx.cast(gradients.of_output(0), gradients.input(0).dtype));
  }

  int follow_axis(const AxisQuery& query) const override {
    return keep_if(query.input == 0, query.axis);
  }
};

}  // namespace

void add_cast_ops(OpTable& table) {
  using enum InputRole;
  table.push_back(elementwise_row("Cast", make<Cast>, 1, 1, kFirstInput, {kSource}));
  table.push_back(formula_row("CastLike", make<CastLike>, OpKind::kOther, {kSource, kTypeOnly}, 2,
                              2, kFirstInput));
}

}  // namespace recurra::math
