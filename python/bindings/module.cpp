#include <new>

#include "arrays.h"
#include "bindings.h"
#include "kernels/isa.h"
#include "recurra/error.h"

NB_MODULE(_core, module) {
  namespace nb = nanobind;
  using namespace recurra;
  using namespace recurra::python;

  nb::set_leak_warnings(false);  // what a daemon thread holds at exit is no leak
  import_numpy();
  const nb::exception<Error> error(module, "Error");
  error.attr("__module__") = "recurra";
  error.attr("__doc__") = "The base of all that the engine raises.";
  nb::register_exception_translator(
      [](const std::exception_ptr& thrown, void* type) {
        try {
          std::rethrow_exception(thrown);
        } catch (const std::bad_alloc&) {
          PyErr_SetString(static_cast<PyObject*>(type),
                          "out of memory. Use a smaller model or input, or free some memory.");
        }
      },
      error.ptr());
  module.attr("__version__") = RECURRA_VERSION;
  module.def("active_isa", [] { return name_of(active_isa()); });

  bind_files(module);
  bind_session(module);
  bind_stream(module);
  bind_stream_pool(module);
  bind_inspect(module);
  bind_optimizer(module);
  bind_trainer(module);
  bind_weights(module);
  bind_fit(module);
  bind_batch_loop(module);
  bind_captured(module);
  bind_nn(module);
  bind_ops(module);
  bind_bench(module);
  bind_processes(module);
}
