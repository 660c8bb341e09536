#pragma once

#include "ops/op.h"

namespace recurra {

// One function for each folder of ops; it appends the folder's rows to the table.
void add_attention_family(OpTable& table);
void add_cells_family(OpTable& table);
void add_control_family(OpTable& table);
void add_conv_family(OpTable& table);
void add_product_family(OpTable& table);
void add_signal_family(OpTable& table);
void add_quantized_family(OpTable& table);
void add_window_family(OpTable& table);
void add_math_family(OpTable& table);
void add_tensor_family(OpTable& table);
void add_training_family(OpTable& table);
void add_plumbing_ops(OpTable& table);

}  // namespace recurra
