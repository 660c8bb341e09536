#include "training/data_layout.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <vector>

#include "bindings.h"
#include "engine_call.h"

namespace recurra::python {

void bind_data_layout(nb::module_& module) {
  nb::class_<DataArray>(module, "DataArray")
      .def(
          "__init__",
          [](DataArray* self, const std::string& name, const std::vector<int64_t>& shape,
             std::optional<int> axis) { new (self) DataArray{name, Shape(shape), axis}; },
          nb::arg("name"), nb::arg("shape"), nb::arg("axis").none());
  nb::class_<DataLayout>(module, "DataLayout")
      .def(
          "__init__",
          [](DataLayout* self, const Trainer& trainer, const std::vector<DataArray>& feeds,
             const std::vector<int64_t>& target, bool is_directed, std::optional<int64_t> window) {
            const EngineCall call;
            new (self)
                DataLayout(find_data_layout(trainer, {feeds, Shape(target), is_directed, window}));
          },
          nb::arg("trainer"), nb::arg("feeds"), nb::arg("target"), nb::arg("is_directed"),
          nb::arg("window").none())
      .def_ro("axes", &DataLayout::axes)
      .def_ro("samples", &DataLayout::samples)
      .def_ro("fixed_batch", &DataLayout::fixed_batch)
      .def("target_axis", &find_target_axis);
}

}  // namespace recurra::python
