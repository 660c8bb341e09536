#include "ops/families.h"

namespace recurra {

void add_cells_ops(OpRows& /*rows*/) {}

}  // namespace recurra
