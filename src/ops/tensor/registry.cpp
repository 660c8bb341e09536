#include "ops/tensor/registry.h"

#include "ops/families.h"

namespace recurra {

void add_tensor_family(OpTable& table) {
  add_concat_ops(table);
  add_frame_ops(table);
  add_gather_ops(table);
  add_generator_ops(table);
  add_list_ops(table);
  add_mask_ops(table);
  add_optional_ops(table);
  add_pad_ops(table);
  add_reshape_ops(table);
  add_scatter_ops(table);
  add_slice_ops(table);
  add_transpose_ops(table);
}

}  // namespace recurra
