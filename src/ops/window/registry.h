#pragma once

#include "ops/op.h"

namespace recurra {

void add_grid_sample_op(OpTable& table);
void add_pool_ops(OpTable& table);
void add_resize_ops(OpTable& table);

}  // namespace recurra
