#include "ops/linear/rows.h"

#include "ops/families.h"

namespace recurra {

void add_linear_ops(OpRows& rows) {
  add_batch_norm_ops(rows);
  add_conv_ops(rows);
  add_einsum_ops(rows);
  add_fold_frames_ops(rows);
  add_matmul_ops(rows);
  add_pool_ops(rows);
  add_resize_ops(rows);
}

}  // namespace recurra
