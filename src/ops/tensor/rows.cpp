#include "ops/families.h"

namespace recurra {

void add_tensor_ops(OpRows& /*rows*/) {}

}  // namespace recurra
