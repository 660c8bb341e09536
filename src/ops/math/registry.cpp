#include "ops/math/registry.h"

#include "ops/families.h"

namespace recurra {

void add_math_family(OpTable& table) {
  math::add_unary_ops(table);
  math::add_binary_ops(table);
  math::add_variadic_ops(table);
  math::add_cast_ops(table);
  math::add_reduce_ops(table);
  math::add_softmax_ops(table);
  math::add_standardize_ops(table);
  math::add_batch_norm_ops(table);
  math::add_rescale_ops(table);
  math::add_ranking_ops(table);
  math::add_cumulative_ops(table);
  math::add_fused_ops(table);
}

}  // namespace recurra
