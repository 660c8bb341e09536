#include "ops/control/registry.h"

#include "ops/families.h"

namespace recurra {

void add_control_family(OpTable& table) {
  add_branch_ops(table);
  add_loop_ops(table);
  add_scan_ops(table);
}

}  // namespace recurra
