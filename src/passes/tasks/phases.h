#pragma once

#include <vector>

#include "passes/tasks/task_list.h"

namespace recurra {

/// A trip's tasks, by when they can run.
struct Phases {
  /// Need no state, so can be done for many trips at once, ahead of them.
  std::vector<Task> before;
  /// Run trip by trip.
  std::vector<Task> core;
  /// Feed no state, so can be done for many trips at once, after them.
  std::vector<Task> after;
};

/// `carried` marks the buffers that a trip takes from the one before, and `passed` those that it
/// leaves for the next. Tasks that touch a `bulky` buffer stay in the core.
Phases split_phases(const TaskList& trip, const Marks& carried, const Marks& passed,
                    const Marks& bulky);

/// The buffers that are too large, beside the trip's inputs, outputs and products, to be kept for
/// each trip. `ends` marks those inputs and outputs. A task writes only such buffers, or none.
Marks find_bulky(const TaskList& trip, const Marks& varies, const Marks& ends);

/// Whether a task is a product whose b is the same on every trip.
bool multiplies_by_weights(const Task& task, const Marks& varies);

}  // namespace recurra
