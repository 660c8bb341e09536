#include "ops/families.h"

namespace recurra {

void add_training_ops(OpRows& /*rows*/) {}

}  // namespace recurra
