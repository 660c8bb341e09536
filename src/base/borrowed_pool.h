#pragma once

#include "base/function_ref.h"

namespace recurra {

/// While it lives, `parallel_run` on this thread hands its tasks to `run`: a host that has a thread
/// pool of its own lends it, so that two pools do not compete for the cores. `run` answers for
/// denormals; its tasks throw nothing.
class BorrowedPool {
 public:
  using Run = void (*)(int count, FunctionRef<void(int)> task);

  explicit BorrowedPool(Run run);
  ~BorrowedPool();
  BorrowedPool(const BorrowedPool&) = delete;
  BorrowedPool& operator=(const BorrowedPool&) = delete;

 private:
  Run outer_;
};

}  // namespace recurra
