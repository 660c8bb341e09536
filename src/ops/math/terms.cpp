#include "ops/math/terms.h"

#include <algorithm>

#include "ops/math/memory_order.h"
#include "ops/shapes.h"
#include "ops/task.h"

namespace recurra::math {
namespace {

/// Reduces the axes from `first` to `last` of a dense operand.
Operand reduce_adjacent(PlanContext& ctx, Reduction reduction, const Operand& x, int first,
                        int last, double divisor) {
  const AxisSet axes = axes_from(first, last + 1);
  const int64_t length = reduced_count(x.shape, axes);
  const int64_t width = reduced_count(x.shape, axes_from(last + 1, x.rank()));
  const int64_t blocks = x.elements() / length / width;
  const Operand y = ctx.allocate(x.dtype, reduced_shape(x.shape, axes));
  ctx.add({Task::Reduce{reduction, divisor},
           {ctx.reshape(x, {blocks, length, width})},
           {ctx.reshape(y, {blocks, 1, width})}});
  return y;
}

/// Takes each run of adjacent axes in turn, from the first: those reduce whole vectors at a time.
Operand reduce_dense(PlanContext& ctx, Reduction reduction, Operand x, AxisSet axes,
                     double divisor) {
  const auto is_due = [&](int axis) { return has_axis(axes, axis) && x.shape[axis] > 1; };
  for (int first = 0; first < x.rank(); ++first) {
    if (!is_due(first)) continue;
    int last = first;
    while (last + 1 < x.rank() && (is_due(last + 1) || x.shape[last + 1] == 1)) ++last;
    bool more = false;
    for (int axis = last + 1; axis < x.rank(); ++axis) more = more || is_due(axis);
    x = reduce_adjacent(ctx, reduction, x, first, last, more ? 1 : divisor);
  }
  return x;
}

Operand reduce_view(PlanContext& ctx, Reduction reduction, const Operand& x, AxisSet axes,
                    double divisor) {
  if (x.is_dense()) return reduce_dense(ctx, reduction, x, axes, divisor);
  // A transposed tensor is reduced as it lies in memory.
  const Shape order = memory_order(x.shape, x.strides);
  const Operand lying = x.transposed(order);
  if (!lying.is_dense()) return reduce_dense(ctx, reduction, ctx.dense(x), axes, divisor);
  AxisSet lying_axes = 0;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (has_axis(axes, order[axis])) lying_axes |= 1U << axis;
  }
  return reduce_dense(ctx, reduction, lying, lying_axes, divisor).transposed(inverse(order));
}

double identity(Reduction reduction, DType dtype) {
  if (reduction == Reduction::kMax) return dtype == DType::kBool ? 0 : -kInfinity;
  if (reduction == Reduction::kMin) return kInfinity;
  return reduction == Reduction::kSum ? 0 : 1;
}

Term reduce_and_divide(Reduction reduction, Term a, AxisSet axes, double divisor) {
  Formula& formula = a.formula();
  PlanContext& ctx = formula.context();
  const Shape shape = a.shape();
  if (shape.elements() == 0) {
    const double value =
        divisor == 0 ? std::numeric_limits<double>::quiet_NaN() : identity(reduction, a.dtype());
    return formula.load(ctx.full(value, a.dtype(), reduced_shape(shape, axes)));
  }
  if (reduced_count(shape, axes) == 1) return a;
  return formula.load(reduce_view(ctx, reduction, formula.working(a), axes, divisor), a.dtype());
}

}  // namespace

AxisSet to_axis_set(const std::vector<int64_t>& axes, int rank) {
  AxisSet set = axes.empty() ? axes_from(0, rank) : 0;
  for (const int64_t axis : axes) set |= 1U << normalize_axis(axis, rank);
  return set;
}

Shape reduced_shape(Shape shape, AxisSet axes) {
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (has_axis(axes, axis)) shape[axis] = 1;
  }
  return shape;
}

int64_t reduced_count(const Shape& shape, AxisSet axes) {
  return reduced_shape(shape, ~axes).elements();
}

bool reduces_rows(const Shape& shape, AxisSet axes) {
  bool within = false;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] == 1) continue;
    if (shape[axis] == 0 || (within && !has_axis(axes, axis))) return false;
    within = has_axis(axes, axis);
  }
  return true;
}

Term reduce(Reduction reduction, Term a, AxisSet axes) {
  return reduce_and_divide(reduction, a, axes, 1);
}

Term mean(Term a, AxisSet axes) {
  const auto count = static_cast<double>(reduced_count(a.shape(), axes));
  if (is_integer(a.dtype())) return sum(a, axes) / std::max(count, 1.0);
  return reduce_and_divide(Reduction::kSum, a, axes, count);
}

Term sum_to(Term a, const Shape& target) {
  const Shape shape = broadcast_shapes(a.shape(), target);
  if (shape != a.shape())
    a = a.formula().load(a.formula().working(a).broadcast_to(shape), a.dtype());
  const int added = shape.rank() - target.rank();
  AxisSet axes = 0;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (axis < added || target[axis - added] == 1) axes |= 1U << axis;
  }
  const Term total = sum(a, axes);
  return added == 0 ? total : reshape(total, target);
}

void set_gradient(const Gradients& gradients, int index, Term gradient) {
  if (!gradient.present() || !gradients.wants(index)) return;
  const Operand input = gradients.input(index);
  gradients.set(index, gradient.formula().result(cast(sum_to(gradient, input.shape), input.dtype)));
}

}  // namespace recurra::math
