#include "ops/tensor/optional.h"

#include "ops/tensor/registry.h"

namespace recurra {
namespace {

struct PassingElement : Op {
  void plan_gradient(PlanContext& /*ctx*/, const Gradients& gradients) const final {
    gradients.set(0, gradients.of_output(0));
  }

  int follow_axis(const AxisQuery& query) const final { return query.axis; }
};

struct MakeOptional final : PassingElement {
  explicit MakeOptional(AttributeReader& attributes) { attributes.ignore("type"); }

  void plan(PlanContext& ctx) const override {
    ctx.set_output(
        0, ctx.has_input(0) ? ctx.view(0) : ctx.full(0, DType::kFloat32, no_element_shape()));
  }
};

struct OptionalGetElement final : PassingElement {
  void plan(PlanContext& ctx) const override {
    if (is_no_element(ctx.view(0).shape))
      fail(ctx.input_name(0), " is an optional value without an element. Feed one.");
    ctx.set_output(0, ctx.view(0));
  }
};

struct OptionalHasElement final : Op {
  void plan(PlanContext& ctx) const override {
    const bool has_element = ctx.has_input(0) && !is_no_element(ctx.view(0).shape);
    ctx.set_output(0, ctx.scalar(has_element ? 1 : 0, DType::kBool));
  }

  int follow_axis(const AxisQuery& /*query*/) const override { return kMixedAxis; }
};

}  // namespace

void add_optional_ops(OpTable& table) {
  using enum OpKind;
  using enum InputRole;
  // With no input there is nothing to view, and passes take a view's input for granted.
  table.push_back(moving_op<MakeOptional>("Optional", kOther, {kSource}, 0, 1));
  table.push_back(moving_op<OptionalGetElement>("OptionalGetElement", kView, {kSource}, 1, 1));
  table.push_back(
      moving_op<OptionalHasElement>("OptionalHasElement", kOther, {kTypeOnly}, 0, 1, kNoInputs));
}

}  // namespace recurra
