#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "bindings.h"
#include "engine_call.h"
#include "session/count_products.h"
#include "session/roofline.h"
#include "session/session_impl.h"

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
        const std::vector<Tensor> inputs = borrow_feeds(feeds, session.inputs(), keep);
        const EngineCall call;
        const Session::Impl& impl = *session.impl();
        return count_products(impl.source(), inputs, impl.program().settings());
      },
      "session"_a, "feeds"_a);
  module.def(
      "measure_multiply_add_rate",
      [](const Options& options) {
        return measure_multiply_add_rate(make_settings(options).threads);
      },
      "options"_a, nb::call_guard<EngineCall>());
  module.def(
      "measure_read_rate",
      [](int64_t bytes, const Options& options) {
        return measure_read_rate(bytes, make_settings(options).threads);
      },
      "size_bytes"_a, "options"_a, nb::call_guard<EngineCall>());
}

}  // namespace recurra::python
