#include "passes/outline.h"

namespace recurra {

void outline(Graph& /*graph*/) {}

}  // namespace recurra
