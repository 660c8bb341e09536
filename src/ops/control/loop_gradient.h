#pragma once

#include "ops/control/iteration.h"

namespace recurra {

/// Takes the gradients of lookups out of the body's, where each trip would make and add a tensor
/// the size of the whole sequence.
void separate_lookups(LoopForm& form);

/// Runs the loop again, keeping the carried values, then walks back through the body's gradient.
void plan_loop_gradient(PlanContext& ctx, const Gradients& gradients, const LoopForm& form);

}  // namespace recurra
