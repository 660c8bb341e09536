#pragma once

#include "ops/op.h"

namespace recurra {

// One function for each folder of ops; it appends the folder's rows to the table.
void add_cells_ops(OpRows& rows);
void add_control_ops(OpRows& rows);
void add_linear_ops(OpRows& rows);
void add_math_ops(OpRows& rows);
void add_tensor_ops(OpRows& rows);
void add_training_ops(OpRows& rows);
void add_plumbing_ops(OpRows& rows);

}  // namespace recurra
