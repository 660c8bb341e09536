#pragma once

#include <span>

#include "passes/tasks/task_list.h"

namespace recurra {

/// Finds the states that can be worked out for many trips at once: those that only delay a value,
/// and those that go through a short chain such as h = a * h + b, where a and b need no state but
/// the ones found before. Each gets a Task::Recurrence, which all its readers follow. Gives a mark
/// for each state. Nothing that depends on a `bulky` buffer is found.
Marks lift_states(TaskList& trip, std::span<const Carry> states, const Marks& bulky,
                  bool backwards);

}  // namespace recurra
