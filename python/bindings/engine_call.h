#pragma once

#include <nanobind/nanobind.h>

#include "recurra/cancel.h"

namespace recurra::python {

/// Wraps a call into the engine: the GIL is released, and Ctrl-C ends the call.
class EngineCall {
 public:
  EngineCall();
  ~EngineCall();
  EngineCall(const EngineCall&) = delete;
  EngineCall& operator=(const EngineCall&) = delete;

 private:
  CancelScope cancel_;
  PyThreadState* state_;
};

}  // namespace recurra::python
