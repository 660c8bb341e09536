#pragma once

#include <vector>

#include "passes/tasks/task_list.h"

namespace recurra {

/// How to get the sums of some values over all the trips of a loop.
struct Totals {
  /// Whole buffers that start as zeros, and that tasks of the trip accumulate into.
  std::vector<Operand> sums;
  /// What to run once, after the last trip.
  std::vector<Task> finish;
};

/// Rewrites a trip so that each of `wanted` becomes a view of its sum over the trips. The linear
/// tasks that lead to it leave the trip, to run once on sums: so a product adds straight onto its
/// total, and what is done to a weight before the loop is undone after it.
/// `varies` marks the buffers that differ from trip to trip, `zeros` those known to hold only
/// zeros, and `kept` those that each trip must still make.
Totals sum_over_trips(TaskList& trip, std::vector<Operand>& wanted, const Marks& varies,
                      const Marks& zeros, const Marks& kept);

}  // namespace recurra
