#pragma once

#include <optional>
#include <vector>

#include "ops/control/scan_call.h"
#include "plan/plan_builder.h"

namespace recurra {

/// See PlanContext::scan.
std::optional<std::vector<Operand>> plan_scan(PlanBuilder& builder, const ScanCall& call);

/// See PlanContext::scan_gradient.
std::optional<std::vector<Operand>> plan_scan_gradient(PlanBuilder& builder, const ScanCall& call,
                                                       Operand tape, Operands gradients);

}  // namespace recurra
