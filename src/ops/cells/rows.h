#pragma once

#include "ops/op.h"

namespace recurra {

void add_onnx_cells(OpRows& rows);
void add_cell_stack(OpRows& rows);
void add_torch_cell(OpRows& rows);

}  // namespace recurra
