#pragma once

#include "ops/op.h"

namespace recurra::math {

void add_unary_ops(OpTable& table);
void add_binary_ops(OpTable& table);
void add_variadic_ops(OpTable& table);
void add_cast_ops(OpTable& table);
void add_reduce_ops(OpTable& table);
void add_softmax_ops(OpTable& table);
void add_standardize_ops(OpTable& table);
void add_batch_norm_ops(OpTable& table);
void add_rescale_ops(OpTable& table);
void add_ranking_ops(OpTable& table);
void add_cumulative_ops(OpTable& table);
void add_fused_ops(OpTable& table);

}  // namespace recurra::math
