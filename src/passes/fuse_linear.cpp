#include "passes/fuse_linear.h"

namespace recurra {

void fuse_linear(Graph& /*graph*/) {}

}  // namespace recurra
