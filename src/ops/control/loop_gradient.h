#pragma once

#include "ops/control/iteration.h"

namespace recurra {

/// Runs the loop again, keeping the carried values, then walks back through the body's gradient.
void plan_loop_gradient(PlanContext& ctx, const Gradients& gradients, const LoopForm& form);

}  // namespace recurra
