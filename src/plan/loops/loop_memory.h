#pragma once

#include <optional>
#include <vector>

#include "passes/tasks/task_list.h"
#include "plan/loops/loop_step.h"
#include "plan/plan_builder.h"

namespace recurra {

/// Where one of a trip's buffers lies, in the plan around the loop.
struct Home {
  /// Its first element is the buffer's, when the clock stands at 0.
  Operand base;
  Clock clock = Clock::kNever;
  int64_t tick_bytes = 0;
  /// If not 0, each worker has its own, for one group of rows, and they lie this far apart.
  int64_t worker_bytes = 0;
};

/// The memory of a loop's buffers, and the routines that work on it. A buffer without a home lies
/// in the arena of the routine that uses it.
class LoopMemory {
 public:
  LoopMemory(PlanBuilder& outer, std::vector<int64_t> bytes);

  const std::vector<int64_t>& bytes() const { return bytes_; }
  bool has_home(int32_t buffer) const { return bool{homes_[buffer].base}; }
  /// Marks the buffers that have one.
  Marks housed() const;
  void set_home(int32_t buffer, const Home& home) { homes_[buffer] = home; }
  /// A new buffer, seen as `home.base` is.
  Operand add_buffer(const Home& home);
  /// A view of a buffer that never moves, in the plan around the loop.
  Operand outside(const Operand& view) const;

  /// From one buffer as it is on one of a chunk's trips, to another.
  struct EdgeCopy {
    Operand from;
    int64_t from_trip;
    Operand to;
    int64_t to_trip;
  };
  /// `tasks` for `count` trips at once, between `entries` and `exits`.
  Routine compile_chunk(int64_t count, const std::vector<EdgeCopy>& entries,
                        const std::vector<Task>& tasks, const std::vector<EdgeCopy>& exits);
  /// `tasks` for one trip, and `group` of the batch's `rows`.
  Routine compile_trip(const std::vector<Task>& tasks, int64_t group, int64_t rows, bool alone);

  /// Adds the step that runs `schedule`, whose routines were compiled here.
  void add_step(LoopSchedule schedule);

 private:
  class Draft;

  /// The number that a Window has for this memory.
  int operand_for(const Operand& base);

  PlanBuilder* outer_;
  std::vector<int64_t> bytes_;
  std::vector<Home> homes_;
  /// The memory that windows lie in, and whether any routine writes it.
  std::vector<Operand> operands_;
  std::vector<bool> written_;
};

}  // namespace recurra
