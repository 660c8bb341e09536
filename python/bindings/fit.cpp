// What `fit` needs of the engine besides steps.

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <utility>
#include <vector>

#include "arrays.h"
#include "bindings.h"
#include "engine_call.h"
#include "training/data_layout.h"
#include "training/metrics.h"

namespace recurra::python {
namespace {

/// `arrays` are the output, the target and the mask or None.
template <auto kMetric, class... Settings>
std::pair<double, double> measure(const ArrayList& arrays, Settings... settings) {
  const std::string names[] = {"output", "target", "mask"};
  std::vector<nb::object> keep;
  const std::vector<Tensor> tensors = borrow_list(arrays, keep, names);
  const EngineCall call;
  const MetricSum sum = kMetric({tensors.at(0), tensors.at(1), tensors.at(2)}, settings...);
  return {sum.total, sum.weight};
}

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
      .def_ro("evidence", &DataLayout::evidence)
      .def("target_axis", &find_target_axis)
      .def("stacking_axis", [](const DataLayout& self, const std::vector<int64_t>& sample,
                               const std::string& output) {
        return find_stacking_axis(self, Shape(sample), output);
      });
}

}  // namespace

void bind_fit(nb::module_& module) {
  bind_data_layout(module);
  module.def("absolute_error", &measure<&absolute_error>);
  module.def("class_accuracy", &measure<&class_accuracy, std::int64_t>);
  module.def("binary_accuracy", &measure<&binary_accuracy, double>);
}

}  // namespace recurra::python
