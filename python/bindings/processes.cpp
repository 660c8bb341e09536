// What the engine's objects do on the way to another process, by `fork` or in a pickle.

#include "base/error.h"
#include "base/locks.h"
#include "bindings.h"
#include "engine_call.h"

namespace recurra::python {
namespace {

void refuse_pickling(const nb::module_& module, const char* type, const char* mend) {
  const nb::object owner = module.attr(type);
  nb::cpp_function_def(
      [type, mend](nb::handle /*self*/) {
        fail("a ", type, " cannot be pickled or deep-copied. ", mend);
      },
      nb::scope(owner), nb::name("__reduce__"), nb::is_method(),
      nb::sig("def __reduce__(self) -> typing.NoReturn"));
}

}  // namespace

void bind_processes(nb::module_& module) {
  nb::class_<TurnLock>(module, "TurnLock",
                       "An RLock that raises, rather than hangs, after a fork in a turn.")
      .def(nb::init<>())
      .def("__enter__",
           [](TurnLock& self) {
             if (self.try_lock()) return;
             const EngineCall call;
             self.lock();
           })
      .def("__exit__", [](TurnLock& self, const nb::args& /*exception*/) { self.unlock(); });

  refuse_pickling(module, "Session",
                  "Send the model's path or bytes, and make a Session of them in each process. "
                  "Threads can share one.");
  refuse_pickling(module, "Stream",
                  "Send what its get_state gives, and give that to set_state of a new stream.");
  refuse_pickling(
      module, "StreamPool",
      "Send what its get_state gives for each stream, and give that to open of a new pool.");
  refuse_pickling(module, "Trainer",
                  "Write a checkpoint, and open it with Trainer.resume; or send what serialize "
                  "gives, which a Session takes.");
}

}  // namespace recurra::python
