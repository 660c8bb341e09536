#pragma once

// Shares a training step among threads by the rows of its batch.

#include <memory>
#include <span>
#include <vector>

#include "plan/plan.h"

namespace recurra {

/// A plan in which each node that keeps rows apart runs once for each *band* of them, as does its
/// gradient, and each thread takes its band through all such nodes in a row. Any other node gets
/// whole values. So the plan computes what the usual one does, but for the order in which a
/// weight's gradient is summed. Null where it would not pay, and for any fault, which the usual
/// plan reports. `is_data` marks the inputs that may hold rows.
std::unique_ptr<Plan> plan_in_bands(const Program& program, std::span<const TensorType> inputs,
                                    const std::vector<bool>& is_data);

}  // namespace recurra
