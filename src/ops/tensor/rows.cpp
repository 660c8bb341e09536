#include "ops/tensor/rows.h"

#include "ops/families.h"

namespace recurra {

void add_tensor_ops(OpRows& rows) {
  add_concat_ops(rows);
  add_gather_ops(rows);
  add_generator_ops(rows);
  add_mask_ops(rows);
  add_pad_ops(rows);
  add_reshape_ops(rows);
  add_scatter_ops(rows);
  add_slice_ops(rows);
  add_transpose_ops(rows);
}

}  // namespace recurra
