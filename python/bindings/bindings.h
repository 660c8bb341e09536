#pragma once

#include <nanobind/nanobind.h>

namespace recurra::python {

namespace nb = nanobind;

void bind_files(nb::module_& module);
void bind_session(nb::module_& module);
void bind_stream(nb::module_& module);
void bind_stream_pool(nb::module_& module);
void bind_inspect(nb::module_& module);
void bind_trainer(nb::module_& module);
void bind_weights(nb::module_& module);
void bind_fit(nb::module_& module);
void bind_optimizer(nb::module_& module);
void bind_batch_loop(nb::module_& module);
void bind_captured(nb::module_& module);
void bind_nn(nb::module_& module);
void bind_ops(nb::module_& module);
void bind_bench(nb::module_& module);
/// After the classes that it adds to.
void bind_processes(nb::module_& module);

}  // namespace recurra::python
