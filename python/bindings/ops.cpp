#include "bindings.h"

namespace recurra::python {

void bind_ops(nb::module_& /*module*/) {}

}  // namespace recurra::python
