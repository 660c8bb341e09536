#include "ops/window/registry.h"

#include "ops/families.h"

namespace recurra {

void add_window_family(OpTable& table) {
  add_grid_sample_op(table);
  add_pool_ops(table);
  add_resize_ops(table);
}

}  // namespace recurra
