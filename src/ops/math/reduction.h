#pragma once

#include "ops/task.h"

namespace recurra::math {

/// From [blocks..., length, width] to [blocks..., 1, width], both dense and not empty.
void plan_reduction(StepContext& ctx, const Task::Reduce& how, const Operand& x, const Operand& y);

}  // namespace recurra::math
