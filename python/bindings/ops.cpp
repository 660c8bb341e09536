#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <vector>

#include "bindings.h"
#include "ops/table.h"
#include "session/lowered_ops.h"

namespace recurra::python {

void bind_ops(nb::module_& module) {
  nb::class_<OpDef>(module, "OpInfo", "One row of the op table.")
      .def_ro("type", &OpDef::type)
      .def_ro("internal", &OpDef::internal, "Whether the op is the engine's own, not ONNX's.")
      .def_prop_ro("has_gradients", [](const OpDef& op) { return op.gradients != kNoInputs; })
      .def(
          "gradient_reaches",
          [](const OpDef& op, std::size_t input) { return contains(op.gradients, input); },
          nb::arg("input"));
  module.def(
      "op_table", [] { return std::vector<OpDef>(op_table().begin(), op_table().end()); },
      "Every op, sorted by type.");
  module.def("lowered_ops", &lowered_ops,
             "The ops that reading a model writes in others, each after its domain and a dot.");
  module.attr("NEWEST_OPSET") = kNewestOpset;
}

}  // namespace recurra::python
