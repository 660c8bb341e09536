#pragma once

#include <memory>
#include <vector>

#include "ops/control/scan_call.h"
#include "passes/tasks/totals.h"
#include "plan/plan_builder.h"

namespace recurra {

/// One trip of a counted loop, and of its gradient, as tasks over buffers of their own.
struct Trip {
  /// The size of each buffer.
  std::vector<int64_t> bytes;
  /// For each buffer, its elements if they are known, and whether those are a model's weight.
  std::vector<Tensor> constants;
  Marks is_weight;
  Marks varies;
  /// Too large to keep for each trip: the gradient computes these again.
  Marks bulky;

  /// For each of the body's inputs.
  std::vector<Operand> inputs;
  std::vector<Carry> states;
  /// For each stacked output, a whole buffer; absent if nothing reads it.
  std::vector<Operand> slices;
  /// The same on every trip.
  std::vector<Task> invariant;
  std::vector<Task> forward;

  /// For each state and each stacked output, its gradient; absent where there is none.
  std::vector<Carry> state_gradients;
  std::vector<Operand> slice_gradients;
  /// For each input after the states: a whole buffer for a sequence, and for a capture a view of
  /// what `totals` makes. Absent where it is zero or not wanted.
  std::vector<Operand> input_gradients;
  /// Brings the bulky states from one trip to the next, if `backward` needs them.
  std::vector<Task> replay;
  std::vector<Task> backward;
  Totals totals;
  /// The buffers of `forward` that `replay` and `backward` read from the tape.
  Marks saved;

  /// What the tasks point at.
  std::shared_ptr<const void> keepsake;
};

/// Null if the loop has to be interpreted.
std::shared_ptr<const Trip> trace_trip(PlanBuilder& outer, const ScanCall& call);

}  // namespace recurra
