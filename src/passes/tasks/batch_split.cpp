#include "passes/tasks/batch_split.h"

#include <algorithm>

namespace recurra {
namespace {

/// Whether each row's part of the view lies in that row's block of the buffer.
bool keeps_to_blocks(const Operand& view, int64_t buffer_bytes, int64_t rows) {
  const int64_t elements = buffer_bytes / size_of(view.dtype);
  if (view.strides[0] * view.shape[0] != elements) return false;
  int64_t last = view.offset;
  for (int axis = 0; axis < view.rank(); ++axis) {
    const int64_t size = axis == 0 ? view.shape[0] / rows : view.shape[axis];
    last += (size - 1) * std::max<int64_t>(view.strides[axis], 0);
  }
  return last < elements / rows;
}

}  // namespace

bool follows_rows(const Task& task, const Operand& operand) {
  if (task.as<Task::Product>() != nullptr) return operand.rank() > 2 || &operand != &task.reads[1];
  const auto* rows = task.as<Task::Rows>();
  if (rows == nullptr) return true;
  const auto parameters = std::span(task.reads).last(rows->parameters);
  return std::ranges::none_of(parameters, [&](const Operand& x) { return &x == &operand; });
}

bool splits_into_rows(const std::vector<Task>& tasks, const std::vector<int64_t>& bytes,
                      const Marks& owned, int64_t rows) {
  return std::ranges::all_of(tasks, [&](const Task& task) {
    bool splits = task.as<Task::Opaque>() == nullptr;
    for_each_operand(task, [&](const Operand& x) {
      if (!splits) return;
      if (!follows_rows(task, x)) {
        splits = !owned[x.buffer];
      } else {
        splits = x.rank() > 0 && x.shape[0] % rows == 0 &&
                 (!owned[x.buffer] || keeps_to_blocks(x, bytes[x.buffer], rows));
      }
    });
    return splits;
  });
}

}  // namespace recurra
