#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <vector>

#include "bindings.h"
#include "ops/table.h"
#include "ops/tensor/list_ops.h"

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
  module.def(
      "list_ops",
      [] {
        std::vector<std::string_view> types;
        for (const ListOp& op : kListOps) types.push_back(op.type);
        return types;
      },
      "The Sequence ops that reading a model takes away.");
  module.attr("NEWEST_OPSET") = kNewestOpset;
}

}  // namespace recurra::python
