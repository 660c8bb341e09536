#include "openmp_pool.h"

#include <dlfcn.h>

#include <cfenv>

#include "base/float_mode.h"

namespace recurra::python {
namespace {

// GNU's entry points, which LLVM's and Intel's runtimes export too.
struct OpenMp {
  void (*parallel)(void (*body)(void*), void* data, unsigned threads, unsigned flags) = nullptr;
  int (*thread_number)() = nullptr;
  int (*team_size)() = nullptr;
};
OpenMp openmp;
/// The floating-point mode that the calling thread had before the engine set its own.
thread_local std::fenv_t callers_mode;

struct Job {
  int count;
  FunctionRef<void(int)> task;
};

void serve(void* data) noexcept {
  const Job& job = *static_cast<Job*>(data);
  const FloatMode mode;
  for (int index = openmp.thread_number(); index < job.count; index += openmp.team_size()) {
    job.task(index);
  }
}

void run_on_team(int count, FunctionRef<void(int)> task) {
  Job job{count, task};
  // A thread that the runtime starts now inherits this one's mode, and keeps it for good.
  std::fenv_t engines_mode;
  std::fegetenv(&engines_mode);
  std::fesetenv(&callers_mode);
  // Always the whole team: GNU's runtime ends the threads that a smaller job leaves out.
  openmp.parallel(&serve, &job, 0, 0);
  std::fesetenv(&engines_mode);
}

template <class Function>
bool look_up(void* library, const char* name, Function*& function) {
  function = reinterpret_cast<Function*>(dlsym(library, name));
  return function != nullptr;
}

}  // namespace

void find_openmp(const std::string& library) {
  void* const handle = dlopen(library.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  OpenMp found;
  if (handle == nullptr || !look_up(handle, "GOMP_parallel", found.parallel) ||
      !look_up(handle, "omp_get_thread_num", found.thread_number) ||
      !look_up(handle, "omp_get_num_threads", found.team_size)) {
    return;
  }
  openmp = found;
}

OpenMpPool::OpenMpPool() {
  if (openmp.parallel == nullptr) return;
  std::fegetenv(&callers_mode);
  pool_.emplace(&run_on_team);
}

}  // namespace recurra::python
