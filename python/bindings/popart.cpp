#include "bindings.h"

namespace recurra::python {

void bind_popart(nb::module_& /*module*/) {}

}  // namespace recurra::python
