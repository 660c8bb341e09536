#pragma once

// Rewrites of a list in which every buffer is complete before it is read.

#include "passes/tasks/task_list.h"

namespace recurra {

/// Gives each instruction of a float sweep a task of its own, so that each can go where it belongs.
void split_sweeps(TaskList& list);

/// Gives products the form that is quickest one trip at a time. One of depth 1 becomes a sweep,
/// and one with a single column is transposed. Batch axes of size 1 go.
void reshape_products(TaskList& list);

/// Turns (a * v) * w into a * (v * w), where only a `varies` and that is much less work over this
/// many trips. Buffers in `kept` keep their values.
void join_weights(TaskList& list, const Marks& varies, const Marks& kept, int64_t trips);

/// Makes a product start from what is added to it, where that is known no later than its factors.
/// `stages` orders the buffers by how late they are known, and grows with them; of three summands,
/// the two earlier ones are added first. Buffers in `kept` keep their values.
void absorb_sums(TaskList& list, std::vector<int>& stages, const Marks& kept);

}  // namespace recurra
