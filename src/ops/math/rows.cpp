#include "ops/families.h"

namespace recurra {

void add_math_ops(OpRows& /*rows*/) {}

}  // namespace recurra
