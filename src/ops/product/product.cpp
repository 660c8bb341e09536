#include "ops/product/product.h"

#include <algorithm>

#include "base/interrupt.h"
#include "ops/arguments.h"
#include "ops/product/gemm_plan.h"
#include "ops/shapes.h"

namespace recurra {
namespace {

// The low bits of a sum of products depend only on the factors' low bits, so unsigned 64-bit
// arithmetic serves every integer type.
void plan_integer_product(PlanContext& ctx, const Operand& a, const Operand& b,
                          const Operand& start, const Operand& c) {
  const auto widened = [&](const Operand& operand) {
    return ctx.dense(ctx.cast(operand, DType::kInt64));
  };
  const Operand sums = start ? ctx.mutable_copy(widened(start)) : ctx.zeros(DType::kInt64, c.shape);
  const int64_t all_rows = without_last(c.shape, 1).elements();
  const int64_t rows = c.shape[c.rank() - 2];
  const int64_t columns = c.shape.back();
  const int64_t depth = a.shape.back();
  ctx.step({widened(a), widened(b)}, {sums}, [=](const StepArgs& args) {
    for (int64_t row = 0; row < all_rows; ++row) {
      check_interrupt();
      const auto* left = args.in<std::uint64_t>(0) + row * depth;
      const auto* right = args.in<std::uint64_t>(1) + row / rows * depth * columns;
      auto* sum = args.out<std::uint64_t>(0) + row * columns;
      for (int64_t k = 0; k < depth; ++k) {
        for (int64_t j = 0; j < columns; ++j) sum[j] += left[k] * right[k * columns + j];
      }
    }
  });
  ctx.copy(ctx.cast(sums, c.dtype), c);
}

Operand with_unit_last_stride(PlanContext& ctx, const Operand& start) {
  return start && start.strides.back() != 0 && start.strides.back() != 1 ? ctx.dense(start) : start;
}

}  // namespace

void plan_product_into(PlanContext& ctx, const Operand& a, const Operand& b, const Operand& start,
                       const Operand& c) {
  if (c.dtype == DType::kBool) fail("bool tensors have no product. Cast them to a number type.");
  if (c.elements() == 0) return;
  if (a.shape.back() == 0) {
    ctx.copy(start ? start : ctx.full(0, c.dtype, c.shape), c);
  } else if (is_integer(c.dtype)) {
    plan_integer_product(ctx, a, b, start, c);
  } else {
    plan_gemm(ctx, a, b, with_unit_last_stride(ctx, start), c);
  }
}

Shape product_shape(const Operand& a, const Operand& b) {
  if (a.rank() == 0 || b.rank() == 0) {
    fail("cannot multiply shapes ", a.shape, " and ", b.shape,
         " as matrices. Use Mul for a scalar.");
  }
  const int64_t depth = b.shape[std::max(b.rank() - 2, 0)];
  if (a.shape.back() != depth) {
    fail("cannot multiply shapes ", a.shape, " and ", b.shape, ": the first has ", a.shape.back(),
         " columns and the second ", depth,
         " rows. Feed the number of features that the model was exported with.");
  }
  Shape shape = broadcast_shapes(without_last(a.shape, std::min(a.rank(), 2)),
                                 without_last(b.shape, std::min(b.rank(), 2)));
  if (a.rank() > 1) shape.push_back(a.shape[a.rank() - 2]);
  if (b.rank() > 1) shape.push_back(b.shape.back());
  return shape;
}

Operand as_rows(PlanContext& ctx, const Operand& operand) {
  return ctx.reshape(operand, {without_last(operand.shape, 1).elements(), operand.shape.back()});
}

Operand plan_product(PlanContext& ctx, const Operand& a, const Operand& b, const Operand& start) {
  require_same_dtype(a.dtype, b.dtype);
  require_same_dtype(a.dtype, start.dtype);
  const Operand result = ctx.allocate(a.dtype, product_shape(a, b));
  const Operand right = b.rank() == 1 ? b.unsqueezed(1) : b;
  const int64_t depth = a.shape.back();
  const int64_t columns = right.shape.back();
  const auto multiply = [&](const Operand& x, const Operand& y, const Shape& shape) {
    const Operand first = start ? ctx.reshape(start.broadcast_to(result.shape), shape) : start;
    plan_product_into(ctx, x, y, first, ctx.reshape(result, shape));
  };
  if (without_last(right.shape, 2).elements() == 1) {
    const Operand left = as_rows(ctx, a);
    multiply(left, ctx.reshape(right, {depth, columns}), {left.shape[0], columns});
  } else {
    const Operand left = a.rank() == 1 ? a.unsqueezed(0) : a;
    const int64_t rows = left.shape[left.rank() - 2];
    const Shape batch = broadcast_shapes(without_last(left.shape, 2), without_last(b.shape, 2));
    multiply(left.broadcast_to(join_shapes(batch, {rows, depth})),
             b.broadcast_to(join_shapes(batch, {depth, columns})),
             join_shapes(batch, {rows, columns}));
  }
  return result;
}

}  // namespace recurra
