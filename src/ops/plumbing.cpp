// The ops that passes join a graph's parts with.

#include "ops/families.h"

namespace recurra {
namespace {

// The gradient that a loss has with respect to itself: ones like the input.
struct GradientSeed final : Op {
  void plan(PlanContext& ctx) const override {
    const Operand like = ctx.view(0);
    if (!is_float(like.dtype)) {
      fail(ctx.input_name(0), " is ", like.dtype,
           ", which has no gradient. Differentiate a float tensor.");
    }
    ctx.set_output(0, ctx.full(1, like.dtype, like.shape));
  }

  int follow_axis(const AxisQuery& query) const override { return query.broadcast(); }
};

// Adds gradients, of which any may be absent.
struct GradientSum final : Op {
  void plan(PlanContext& ctx) const override {
    Operand sum;
    for (int index = 0; index < ctx.input_count(); ++index) {
      if (const Operand part = ctx.view(index)) sum = sum ? ctx.apply("Add", {sum, part}) : part;
    }
    ctx.set_output(0, sum);
  }

  int follow_axis(const AxisQuery& query) const override { return query.broadcast(); }
};

// The gradient in input 1, or zeros like input 0 where that is absent.
struct GradientOrZeros final : Op {
  void plan(PlanContext& ctx) const override {
    const Operand like = ctx.view(0);
    ctx.set_output(0, ctx.has_input(1) ? ctx.view(1) : ctx.full(0, like.dtype, like.shape));
  }

  int follow_axis(const AxisQuery& query) const override { return query.broadcast(); }
};

class Call final : public Op {
 public:
  explicit Call(AttributeReader& attributes)
      : body_(attributes.require<Subgraph>("body")),
        body_gradient_(attributes.get<Subgraph>("body_gradient", nullptr)) {
    attributes.ignore("captures");
  }

  void plan(PlanContext& ctx) const override {
    std::vector<Operand> inputs(ctx.input_count());
    for (int index = 0; index < ctx.input_count(); ++index) inputs[index] = ctx.view(index);
    const std::vector<Operand> outputs = ctx.call_graph(body_, inputs);
    if (std::ssize(outputs) != ctx.output_count()) {
      fail("it has ", ctx.output_count(), " outputs but its body has ", outputs.size(),
           ". Make them agree.");
    }
    for (int index = 0; index < ctx.output_count(); ++index) ctx.set_output(index, outputs[index]);
  }

  void plan_gradient(PlanContext& ctx, const Gradients& gradients) const override {
    std::vector<Operand> inputs;
    inputs.reserve(gradients.input_count() + gradients.output_count());
    for (int index = 0; index < gradients.input_count(); ++index)
      inputs.push_back(gradients.input(index));
    for (int index = 0; index < gradients.output_count(); ++index)
      inputs.push_back(gradients.of_output(index));
    const std::vector<Operand> outputs = ctx.call_graph(body_gradient_, inputs);
    for (int index = 0; index < gradients.input_count(); ++index)
      gradients.set(index, outputs[index]);
  }

  int follow_axis(const AxisQuery& /*query*/) const override { return kUntracedAxis; }

 private:
  Subgraph body_;
  Subgraph body_gradient_;
};

}  // namespace

void add_plumbing_ops(OpTable& table) {
  using enum InputRole;
  table.push_back({.type = "GradientSeed",
                   .make = make<GradientSeed>,
                   .kind = OpKind::kOther,
                   .roles = {kTypeOnly},
                   .keeps_half = true,
                   .internal = true});
  table.push_back({.type = "GradientSum",
                   .make = make<GradientSum>,
                   .kind = OpKind::kOther,
                   .roles = {kData},
                   .min_inputs = 0,
                   .max_inputs = kAnyCount,
                   .keeps_half = true,
                   .internal = true});
  table.push_back({.type = "GradientOrZeros",
                   .make = make<GradientOrZeros>,
                   .kind = OpKind::kOther,
                   .roles = {kTypeOnly, kData},
                   .max_inputs = 2,
                   .keeps_half = true,
                   .internal = true});
  table.push_back({.type = "Call",
                   .make = make<Call>,
                   .kind = OpKind::kControl,
                   .roles = {kData},
                   .min_inputs = 0,
                   .max_inputs = kAnyCount,
                   .max_outputs = kAnyCount,
                   .gradients = kAllInputs,
                   .keeps_half = true,
                   .internal = true});
}

}  // namespace recurra
