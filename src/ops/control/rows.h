#pragma once

#include "ops/op.h"

namespace recurra {

void add_branch_ops(OpRows& rows);
void add_loop_ops(OpRows& rows);

}  // namespace recurra
