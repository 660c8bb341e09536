#pragma once

// Splitting tasks among the rows of a batch.

#include <vector>

#include "passes/tasks/task_list.h"

namespace recurra {

/// Whether the tasks can run for each of `rows` rows on its own. Every buffer that `owned` marks,
/// which includes all that they write, must be `rows` equal blocks of which a row touches one.
bool splits_into_rows(const std::vector<Task>& tasks, const std::vector<int64_t>& bytes,
                      const Marks& owned, int64_t rows);

/// Whether the leading axis of this operand of the task runs along the rows.
bool follows_rows(const Task& task, const Operand& operand);

}  // namespace recurra
