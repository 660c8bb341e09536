#pragma once

#include "ops/op.h"

namespace recurra {

void add_branch_ops(OpTable& table);
void add_loop_ops(OpTable& table);
void add_scan_ops(OpTable& table);

}  // namespace recurra
