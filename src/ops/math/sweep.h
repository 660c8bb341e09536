#pragma once

#include "ops/task.h"

namespace recurra::math {

/// The writes are not empty, and each has dense rows.
void plan_sweep(StepContext& ctx, const Task::Sweep& sweep, Operands reads, Operands writes);

}  // namespace recurra::math
