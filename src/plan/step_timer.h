#pragma once

#include <map>
#include <utility>
#include <vector>

#include "base/function_ref.h"
#include "plan/plan.h"
#include "recurra/profile.h"

namespace recurra {

/// Times the steps of one call, on one thread. A step that runs many times, as in a loop, has one
/// row with the sum. A step that runs others is left with the time that those did not take.
class StepTimer {
 public:
  /// `step` is any address that tells this step from the others.
  void time(const void* step, const StepLabel& label, FunctionRef<void()> run);
  std::vector<StepTime> take() { return std::move(rows_); }

 private:
  std::vector<StepTime> rows_;
  /// With the node, since a plan that leaves its cache may leave its address to another.
  std::map<std::pair<const void*, const Node*>, std::size_t> row_of_;
  double accounted_seconds_ = 0;
};

}  // namespace recurra
