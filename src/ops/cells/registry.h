#pragma once

#include "ops/op.h"

namespace recurra {

void add_onnx_cells(OpTable& table);
void add_cell_stack(OpTable& table);
void add_torch_cell(OpTable& table);
void add_linear_attention(OpTable& table);

}  // namespace recurra
