#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "bindings.h"
#include "engine_call.h"
#include "session/roofline.h"

namespace recurra::python {

void bind_bench(nb::module_& module) {
  using namespace nb::literals;

  nb::class_<ProductWork>(module, "ProductWork")
      .def_ro("multiply_adds", &ProductWork::multiply_adds)
      .def_ro("weight_bytes", &ProductWork::weight_bytes)
      .def_ro("passes", &ProductWork::passes);
  module.def(
      "count_products",
      [](const Session& session, nb::handle feeds) {
        std::vector<nb::object> keep;
        const std::vector<Tensor> inputs = borrow_feeds(feeds, session, keep);
        const EngineCall call;
        return count_products(session, inputs);
      },
      "session"_a, "feeds"_a);
  module.def("measure_multiply_add_rate", &measure_multiply_add_rate, "options"_a,
             nb::call_guard<EngineCall>());
  module.def("measure_read_rate", &measure_read_rate, "size_bytes"_a, "options"_a,
             nb::call_guard<EngineCall>());
}

}  // namespace recurra::python
