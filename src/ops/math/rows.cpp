#include "ops/math/rows.h"

#include "ops/families.h"

namespace recurra {

void add_math_ops(OpRows& rows) {
  math::add_unary_ops(rows);
  math::add_binary_ops(rows);
  math::add_variadic_ops(rows);
  math::add_cast_ops(rows);
  math::add_reduce_ops(rows);
  math::add_softmax_ops(rows);
  math::add_standardize_ops(rows);
  math::add_rescale_ops(rows);
  math::add_ranking_ops(rows);
  math::add_cumulative_ops(rows);
  math::add_fused_ops(rows);
}

}  // namespace recurra
