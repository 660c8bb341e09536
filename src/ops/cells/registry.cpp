#include "ops/cells/registry.h"

#include "ops/families.h"

namespace recurra {

void add_cells_family(OpTable& table) {
  add_onnx_cells(table);
  add_cell_stack(table);
#ifndef RECURRA_INFERENCE_ONLY  // only PyTorch's front end makes it
  add_torch_cell(table);
#endif
  add_linear_attention(table);
}

}  // namespace recurra
