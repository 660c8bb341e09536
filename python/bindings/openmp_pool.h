#pragma once

#include <optional>
#include <string>

#include "base/borrowed_pool.h"

namespace recurra::python {

/// Looks for an OpenMP runtime among the dependencies of `library`, which must be loaded already.
/// Without one, OpenMpPool does nothing.
void find_openmp(const std::string& library);

/// While it lives, the engine's tasks from this thread run on that runtime's team. A team spins
/// for milliseconds after each job, and would take the cores from a second pool.
class OpenMpPool {
 public:
  OpenMpPool();

 private:
  std::optional<BorrowedPool> pool_;
};

}  // namespace recurra::python
