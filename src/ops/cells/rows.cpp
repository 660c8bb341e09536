#include "ops/cells/rows.h"

#include "ops/families.h"

namespace recurra {

void add_cells_ops(OpRows& rows) {
  add_onnx_cells(rows);
  add_cell_stack(rows);
  add_torch_cell(rows);
}

}  // namespace recurra
