#pragma once

#include "ops/op.h"

namespace recurra {

void add_einsum_ops(OpTable& table);
void add_matmul_ops(OpTable& table);

}  // namespace recurra
