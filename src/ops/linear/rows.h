#pragma once

#include "ops/op.h"

namespace recurra {

void add_einsum_ops(OpRows& rows);
void add_matmul_ops(OpRows& rows);

}  // namespace recurra
