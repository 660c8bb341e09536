#include "bindings.h"

namespace recurra::python {

void bind_nn(nb::module_& /*module*/) {}

}  // namespace recurra::python
