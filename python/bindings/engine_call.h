#pragma once

#include <nanobind/nanobind.h>

#include "base/interrupt.h"

namespace recurra::python {

/// Wraps a call into the engine: the GIL is released, and Ctrl-C ends the call.
class EngineCall {
 public:
  EngineCall() : interrupt_(&poll_signals) {}

 private:
  static void poll_signals() {
    const nanobind::gil_scoped_acquire gil;
    if (PyErr_CheckSignals() != 0) throw nanobind::python_error();
  }

  InterruptScope interrupt_;
  nanobind::gil_scoped_release release_;
};

}  // namespace recurra::python
