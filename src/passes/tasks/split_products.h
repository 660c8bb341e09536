#pragma once

// A cell often joins its input and its state for one product. These passes part them again, so
// that only the state's share is left to run trip by trip. Both take a list in which every buffer
// is complete before it is read.

#include "passes/tasks/task_list.h"

namespace recurra {

/// Splits a product of a concatenation along its depth, where only some pieces are `stateful`.
/// `varies` marks the buffers that differ from trip to trip.
void split_depths(TaskList& trip, const Marks& stateful, const Marks& varies);

/// Splits a `stateful` product by columns, where some are never read, or only some lead to a buffer
/// that is `passed` to the next trip. Buffers in `kept` stay whole.
void split_columns(TaskList& trip, const Marks& stateful, const Marks& passed, const Marks& kept);

}  // namespace recurra
