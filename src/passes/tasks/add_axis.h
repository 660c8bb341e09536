#pragma once

#include "ops/task.h"

namespace recurra {

/// The key for random ops on one of many slices, or trips.
constexpr std::uint64_t key_of_slice(std::uint64_t key, int64_t slice) {
  return (key + static_cast<std::uint64_t>(slice) + 1) * 0x9e3779b97f4a7c15;
}

/// The view of one slice as that of `count`, which lie `stride` elements apart.
Operand with_leading_axis(Operand view, int64_t count, int64_t stride);

/// Plans a task for many slices at once, as vmap does. Each operand of `task` has gained the same
/// leading axis, along which it repeats if all slices share it. A task that accumulates sums over
/// that axis. One that has no rule for it runs slice by slice.
void plan_with_axis(StepContext& ctx, Task task);

/// Gives an accumulating task of one slice the form that `StepContext::add` takes.
void add_in_place(Task& task);

}  // namespace recurra
