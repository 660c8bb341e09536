#include "ops/families.h"

namespace recurra {

void add_control_ops(OpRows& /*rows*/) {}

}  // namespace recurra
