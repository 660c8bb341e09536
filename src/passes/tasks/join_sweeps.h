#pragma once

#include <span>

#include "base/function_ref.h"
#include "ops/task.h"

namespace recurra {

/// One sweep that does the work of these, in order. They have one shape, and read each other's
/// writes through the same views. Only the writes that `is_stored` accepts remain.
Task join_sweeps(std::span<const Task* const> sweeps, FunctionRef<bool(const Operand&)> is_stored);

}  // namespace recurra
