#pragma once

// What the passes over lists of tasks share.

#include <vector>

#include "ops/task.h"

namespace recurra {

/// One flag for each buffer, or for each task.
using Marks = std::vector<bool>;

/// A graph as tasks, over buffers numbered from 0.
struct TaskList {
  std::vector<Task> tasks;
  /// The size of each buffer.
  std::vector<int64_t> bytes;

  Operand add_buffer(DType dtype, const Shape& shape);
  /// Whether the view is all of its buffer, in order.
  bool is_whole(const Operand& view) const;
  /// All of a buffer, along one axis.
  Operand whole(int32_t buffer, DType dtype) const;
};

/// A value that one trip leaves for the next. Each side is a whole buffer that has no other role.
struct Carry {
  Operand old;
  Operand next;
};

/// For each buffer, the tasks that name it, in order and once for each mention.
struct Uses {
  Uses(const std::vector<Task>& tasks, std::size_t buffers);

  std::vector<std::vector<int>> readers;
  std::vector<std::vector<int>> writers;
};

inline int64_t bytes_of(const Operand& view) { return view.elements() * size_of(view.dtype); }
/// Whether both name the same elements, in the same order and shape.
bool same_view(const Operand& a, const Operand& b);
/// Without the axes of size 1.
Operand squeezed(Operand view);
/// The view with its elements in another buffer of the same layout.
Operand moved_to(Operand view, int32_t buffer);

/// Calls `visit(const Operand&)` on the reads and writes that are present.
template <class Visit>
void for_each_operand(const Task& task, const Visit& visit) {
  for (const auto* operands : {&task.reads, &task.writes}) {
    for (const Operand& operand : *operands) {
      if (operand) visit(operand);
    }
  }
}

/// Whether the task may differ from run to run on equal operands: it draws random numbers, or runs
/// a graph that might.
bool is_volatile(const Task& task);

/// Whether the task reads or writes a marked buffer.
bool touches(const Task& task, const Marks& buffers);

/// Adds to the marks every task that touches a marked buffer, and all that marked tasks write.
/// Sums over trips take no part: their writers may run in any order.
void mark_dependents(const std::vector<Task>& tasks, Marks& buffers, Marks& marked);
/// Gives the tasks that write marked buffers, and marks all that they touch, but for what they
/// read from `given`.
Marks mark_sources(const std::vector<Task>& tasks, Marks& buffers, const Marks& given = {});

/// The tasks whose mark is `mark`.
std::vector<Task> select_tasks(const std::vector<Task>& tasks, const Marks& marks,
                               bool mark = true);

}  // namespace recurra
