#pragma once

#include "ops/control/iteration.h"

namespace recurra {

/// Counts the carried and stacked values, and checks the body against the node.
void fit_body(LoopForm& form, const Node& node, int64_t scanned);

/// Ends the plan with a step that interprets the loop, one run of the body for each trip.
void plan_interpreted_loop(PlanContext& ctx, const LoopForm& form);

}  // namespace recurra
