#include "ops/families.h"

namespace recurra {

void add_linear_ops(OpRows& /*rows*/) {}

}  // namespace recurra
