#pragma once

#include "ops/task.h"

namespace recurra::math {

/// Adds the step of a recurrence whose operands are [trips, rows, columns].
void plan_recurrence(StepContext& ctx, const Task::Recurrence& recurrence, Operands inputs,
                     const Operand& old, const Operand& next);

}  // namespace recurra::math
