#include "ops/arguments.h"
#include "ops/control/body.h"
#include "ops/control/registry.h"
#include "ops/tensor/registry.h"

namespace recurra {
namespace {

/// Only the branch taken is planned, in the node's place: a condition on shapes or constants
/// leaves nothing to do at run time.
class If final : public Op {
 public:
  explicit If(AttributeReader& attributes)
      : then_(attributes, "then_branch"), else_(attributes, "else_branch") {
    const GradientOf arity = forward_arity(attributes.node());
    for (const Body* branch : {&then_, &else_}) {
      if (branch->inputs() != branch->captures || arity.inputs != 1 + branch->captures) {
        fail(
            "the condition must be the only input, and the branches take none. Export the model "
            "again.");
      }
      if (branch->outputs() != arity.outputs) {
        fail("a branch has ", branch->outputs(), " outputs but the node has ", arity.outputs,
             ". Export the model again.");
      }
    }
  }

  void plan(PlanContext& ctx) const override {
    const std::vector<Operand> outputs = ctx.inline_graph(taken(ctx).graph, captures(ctx));
    for (int index = 0; index < ctx.output_count(); ++index) ctx.set_output(index, outputs[index]);
  }

  void plan_gradient(PlanContext& ctx, const Gradients& gradients) const override {
    std::vector<Operand> inputs = captures(ctx);
    for (int index = 0; index < gradients.output_count(); ++index) {
      inputs.push_back(gradients.of_output(index));
    }
    const std::vector<Operand> outputs = ctx.inline_graph(taken(ctx).gradient, inputs);
    for (int index = 0; index < then_.captures; ++index) gradients.set(1 + index, outputs[index]);
  }

  int follow_axis(const AxisQuery& /*query*/) const override { return kUntracedAxis; }

 private:
  const Body& taken(PlanContext& ctx) const {
    condition_view(ctx, 0);
    return ctx.ints(0)[0] != 0 ? then_ : else_;
  }

  std::vector<Operand> captures(const PlanContext& ctx) const {
    std::vector<Operand> operands;
    operands.reserve(then_.captures);
    for (int index = 0; index < then_.captures; ++index) operands.push_back(ctx.view(1 + index));
    return operands;
  }

  Body then_;
  Body else_;
};

}  // namespace

void add_branch_ops(OpTable& table) {
  using enum InputRole;
  table.push_back(moving_op<If>("If", OpKind::kControl, {kSetting, kData}, 1, kAnyCount,
                                kAllInputs & ~kFirstInput, kAnyCount));
}

}  // namespace recurra
