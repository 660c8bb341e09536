#pragma once

#include "ops/operand.h"
#include "ops/step.h"

namespace recurra {

/// The step that copies between two views of one shape, on as many of `threads` as pay.
StepFunction copy_step(const Operand& from, const Operand& to, int threads);

}  // namespace recurra
