#pragma once

#include <memory>
#include <vector>

#include "passes/tasks/phases.h"
#include "plan/loops/loop_memory.h"
#include "plan/loops/trip.h"

namespace recurra {

/// Trips between two checkpoints of a bulky state.
inline constexpr int64_t kTripsPerCheckpoint = 16;

/// Plans one pass over a sequence, forwards or backwards, as one step of the outer plan.
class LoopPlanner {
 public:
  /// A value that goes from trip to trip in this pass.
  struct Carried {
    Carry buffers;
    Operand initial;
    /// If present, [steps + 1, ...] to fill with all its values.
    Operand history = {};
    /// If present, [checkpoints, ...] to fill with its value before every kTripsPerCheckpoint.
    Operand checkpoints = {};
  };

  LoopPlanner(PlanBuilder& outer, const std::shared_ptr<const Trip>& trip, const ScanCall& call,
              bool backwards);

  /// Puts a buffer in a dense operand.
  void fix(const Operand& buffer, const Operand& place);
  /// Puts a buffer, on each trip, in that slice of `sequence`.
  void stream(const Operand& buffer, const Operand& sequence);
  /// Has the trip's `replay` compute a state again from its checkpoints.
  void replay(const Carry& state, const Operand& checkpoints);

  /// Adds the loop, and gives the last value of each of `carried`.
  std::vector<Operand> run(const std::vector<Task>& tasks, const std::vector<Carried>& carried);
  /// Adds tasks whose buffers never move, and makes those of the trip's invariants that they read.
  void run_once(const std::vector<Task>& tasks);
  Operand outside(const Operand& view) const { return memory_.outside(view); }

 private:
  void make_invariants(const std::vector<Task>& readers);
  void add_outside(const std::vector<Task>& tasks);
  void pack_weights(std::vector<Task>& tasks);
  void choose_chunk(const Phases& phases, const Marks& crossing, bool has_checkpoints);
  void choose_groups(const std::vector<Task>& core, const std::vector<Task>& replay,
                     const std::vector<Carried>& carried);
  Operand house(const Carried& carried, bool is_stacked);
  std::vector<Task> house_replayed();
  void compile(const Phases& phases, const std::vector<Task>& restore,
               const std::vector<Task>& replay);

  PlanBuilder* outer_;
  const Trip* trip_;
  LoopMemory memory_;
  LoopSchedule schedule_;
  std::vector<Carried> replayed_;
  /// Copies at the start of each chunk and at its end, for the first and the last trip made.
  std::vector<std::pair<Operand, Operand>> entries_;
  std::vector<std::pair<Operand, Operand>> exits_;
};

}  // namespace recurra
