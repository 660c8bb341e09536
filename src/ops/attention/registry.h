#pragma once

#include "ops/op.h"

namespace recurra {

void add_attention_op(OpTable& table);
void add_rotary_op(OpTable& table);
void add_tensor_scatter_op(OpTable& table);

}  // namespace recurra
