#pragma once

#include "ops/plan_context.h"

namespace recurra {

/// [batch, heads, steps, size], from itself or from [batch, steps, heads * size].
inline Operand split_heads(PlanContext& ctx, const Operand& x, int64_t heads) {
  if (x.rank() == 4) return x;
  if (x.rank() != 3 || heads < 1 || x.shape[2] % heads != 0) {
    fail("an input has shape ", x.shape, ", and the node ", heads,
         " heads. Give [batch, heads, steps, size], or [batch, steps, heads * size] and the number "
         "of heads.");
  }
  return ctx.reshape(x, {x.shape[0], x.shape[1], heads, x.shape[2] / heads}).swapped(1, 2);
}

/// The way back, to this rank.
inline Operand join_heads(PlanContext& ctx, const Operand& x, int rank) {
  if (rank == 4) return x;
  return ctx.reshape(x.swapped(1, 2), {x.shape[0], x.shape[2], x.shape[1] * x.shape[3]});
}

/// first, first + 1, and so on.
inline Operand count_from(PlanContext& ctx, int64_t first, int64_t count) {
  const auto number = [&](int64_t value) { return ctx.constant(ints_tensor({value})); };
  return ctx.apply("Range", {number(first), number(first + count), number(1)});
}

}  // namespace recurra
