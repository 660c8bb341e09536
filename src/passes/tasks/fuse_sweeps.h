#pragma once

#include "passes/tasks/task_list.h"

namespace recurra {

/// Joins sweeps of one shape into sweeps of several outputs, which write straight into
/// concatenations and store only what another task reads or `kept` marks. No result changes by a
/// bit. A sweep moves no further than to its first reader, so memory stays as the order has it.
std::vector<Task> fuse_sweeps(std::vector<Task> tasks, const Marks& kept);

/// Puts each task as early as it can be, so that as few products and reductions as possible lie
/// between sweeps that could join. For lists in which no buffer is written after it is read.
std::vector<Task> order_by_stage(std::vector<Task> tasks, std::size_t buffers);

}  // namespace recurra
