#include "bindings.h"

namespace recurra::python {

void bind_stream(nb::module_& /*module*/) {}

}  // namespace recurra::python
