#include "passes/fuse_tensor.h"

namespace recurra {

void fuse_tensor(Graph& /*graph*/) {}

}  // namespace recurra
