#include "bindings.h"

namespace recurra::python {

void bind_trainer(nb::module_& /*module*/) {}

}  // namespace recurra::python
