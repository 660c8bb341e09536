#pragma once

#include "ops/plan_context.h"

namespace recurra {

/// Adds `from` onto `to`, a view of the same shape in which elements may come more than once.
void add_overlapping(PlanContext& ctx, const Operand& from, const Operand& to);

}  // namespace recurra
