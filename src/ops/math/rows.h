#pragma once

#include "ops/op.h"

namespace recurra::math {

void add_unary_ops(OpRows& rows);
void add_binary_ops(OpRows& rows);
void add_variadic_ops(OpRows& rows);
void add_cast_ops(OpRows& rows);
void add_reduce_ops(OpRows& rows);
void add_softmax_ops(OpRows& rows);
void add_standardize_ops(OpRows& rows);
void add_rescale_ops(OpRows& rows);
void add_ranking_ops(OpRows& rows);
void add_cumulative_ops(OpRows& rows);
void add_fused_ops(OpRows& rows);

}  // namespace recurra::math
