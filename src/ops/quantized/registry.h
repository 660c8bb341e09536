#pragma once

#include "ops/op.h"

namespace recurra {

void add_exact_product_ops(OpTable& table);
void add_integer_cell_ops(OpTable& table);
void add_integer_product_ops(OpTable& table);
void add_rounding_ops(OpTable& table);

}  // namespace recurra
