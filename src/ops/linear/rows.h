#pragma once

#include "ops/op.h"

namespace recurra {

void add_batch_norm_ops(OpRows& rows);
void add_conv_ops(OpRows& rows);
void add_einsum_ops(OpRows& rows);
void add_fold_frames_ops(OpRows& rows);
void add_matmul_ops(OpRows& rows);
void add_pool_ops(OpRows& rows);
void add_resize_ops(OpRows& rows);

}  // namespace recurra
