#include "engine_call.h"

#include <unistd.h>

#include <exception>

namespace recurra::python {
namespace {

// While the interpreter exits, it ends any daemon thread that asks for the GIL by unwinding its
// stack, which a destructor turns into an abort. Such a thread sleeps until the end instead.
void take_gil(PyThreadState* state) noexcept {
  try {
    PyEval_RestoreThread(state);
  } catch (...) {
    while (true) pause();
  }
}

void poll_signals() {
  PyThreadState* const state = PyGILState_GetThisThreadState();
  if (state == nullptr) return;  // the interpreter has gone
  take_gil(state);
  std::exception_ptr raised;
  if (PyErr_CheckSignals() != 0) raised = std::make_exception_ptr(nanobind::python_error());
  PyEval_SaveThread();
  if (raised) std::rethrow_exception(raised);
}

}  // namespace

EngineCall::EngineCall() : cancel_(&poll_signals), state_(PyEval_SaveThread()) {}
EngineCall::~EngineCall() { take_gil(state_); }

}  // namespace recurra::python
