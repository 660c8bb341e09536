#include "ops/plan_context.h"

namespace recurra {

Operand PlanContext::output(int index, DType dtype, const Shape& shape) {
  const Operand result = allocate(dtype, shape);
  set_output(index, result);
  return result;
}

Operand StepContext::reshape(const Operand& operand, const Shape& shape) {
  if (const auto view = operand.try_reshape(shape)) return *view;
  return reshape(dense(operand), shape);
}

Operand PlanContext::full(double number, DType dtype, const Shape& shape) {
  return scalar(number, dtype).broadcast_to(shape);
}

Operand PlanContext::zeros(DType dtype, const Shape& shape) {
  const Operand result = allocate(dtype, shape);
  copy(full(0, dtype, shape), result);
  return result;
}

Operand PlanContext::apply(std::string_view type, Operands inputs, const Attributes& attributes) {
  return apply_all(type, inputs, attributes, 1)[0];
}

void Gradients::set(int index, const Operand& gradient) const {
  if (!gradient || !wants(index)) return;
  const Shape shape = input(index).shape;
  const int added = gradient.rank() - shape.rank();
  std::vector<int64_t> axes;
  for (int axis = 0; added >= 0 && axis < gradient.rank(); ++axis) {
    const int64_t own = axis < added ? 1 : shape[axis - added];
    if (own == 1 && gradient.shape[axis] != 1) axes.push_back(axis);
  }
  const Operand sum = gradient.elements() == shape.elements()
                          ? gradient
                          : ctx_->apply("ReduceSum", {gradient, ctx_->constant(ints_tensor(axes))});
  ctx_->set_output(index, ctx_->reshape(sum, shape));
}

}  // namespace recurra
