#include "ops/math/elementwise.h"

namespace recurra::math {

std::vector<Term> ElementwiseOp::differentiate(Terms /*x*/, Term /*y*/, Term /*g*/) const {
  return {};
}

void ElementwiseOp::plan(PlanContext& ctx) const {
  Formula formula(ctx);
  std::vector<Term> x(ctx.input_count());
  for (int i = 0; i < ctx.input_count(); ++i) x[i] = formula.input(i);
  ctx.set_output(0, formula.result(compute(x)));
}

void ElementwiseOp::plan_gradient(PlanContext& ctx, const Gradients& gradients) const {
  Formula formula(ctx);
  std::vector<Term> x(gradients.input_count());
  for (int i = 0; i < gradients.input_count(); ++i) x[i] = formula.load(gradients.input(i));
  const Term y = formula.load(gradients.output(0));
  if (!is_float(y.dtype())) return;
  const Term g = cast(formula.load(gradients.of_output(0)), y.dtype());
  int index = 0;
  for (const Term& gradient : differentiate(x, y, g)) set_gradient(gradients, index++, gradient);
}

}  // namespace recurra::math
