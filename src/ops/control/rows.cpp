#include "ops/control/rows.h"

#include "ops/families.h"

namespace recurra {

void add_control_ops(OpRows& rows) {
  add_branch_ops(rows);
  add_loop_ops(rows);
}

}  // namespace recurra
