#pragma once

#include <memory>
#include <vector>

#include "base/function_ref.h"
#include "base/locks.h"
#include "plan/executor.h"

namespace recurra {

/// The executors of a session, one for each call in progress. They keep their plans and memory
/// between calls, but one that a huge call has blown up is let go: at once, unless such calls are
/// the rule, and then when they have ceased.
class ExecutorPool {
 public:
  /// The program must outlive it.
  explicit ExecutorPool(const Program& program);
  ~ExecutorPool();

  /// Lends an executor that no other thread is using.
  void lend(FunctionRef<void(Executor&)> use);

 private:
  struct Member;
  void take_back(std::unique_ptr<Member> member);

  const Program* program_;
  Mutex mutex_;
  std::vector<std::unique_ptr<Member>> idle_;
  int64_t calls_ = 0;
  /// Up to this call, a huge executor is worth keeping.
  int64_t expect_huge_until_ = 0;
};

}  // namespace recurra
