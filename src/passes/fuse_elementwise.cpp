#include "passes/fuse_elementwise.h"

namespace recurra {

void fuse_elementwise(Graph& /*graph*/) {}

}  // namespace recurra
