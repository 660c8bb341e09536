#include "passes/tasks/task_list.h"

#include <algorithm>

#include "ir/traversal.h"
#include "ops/table.h"

namespace recurra {

Operand TaskList::add_buffer(DType dtype, const Shape& shape) {
  bytes.push_back(shape.elements() * size_of(dtype));
  return {.dtype = dtype,
          .buffer = static_cast<int32_t>(bytes.size() - 1),
          .shape = shape,
          .strides = dense_strides(shape)};
}

bool TaskList::is_whole(const Operand& view) const {
  return view.is_dense() && view.elements() * size_of(view.dtype) == bytes[view.buffer];
}

Operand TaskList::whole(int32_t buffer, DType dtype) const {
  return {
      .dtype = dtype, .buffer = buffer, .shape = {bytes[buffer] / size_of(dtype)}, .strides = {1}};
}

Uses::Uses(const std::vector<Task>& tasks, std::size_t buffers)
    : readers(buffers), writers(buffers) {
  for (int index = 0; index < std::ssize(tasks); ++index) {
    for (const Operand& read : tasks[index].reads) {
      if (read) readers[read.buffer].push_back(index);
    }
    for (const Operand& write : tasks[index].writes) {
      if (write) writers[write.buffer].push_back(index);
    }
  }
}

bool same_view(const Operand& a, const Operand& b) {
  return a.buffer == b.buffer && a.offset == b.offset && a.shape == b.shape &&
         a.strides == b.strides;
}

Operand squeezed(Operand view) {
  for (int axis = view.rank() - 1; axis >= 0; --axis) {
    if (view.shape[axis] != 1) continue;
    view.shape.erase(axis);
    view.strides.erase(axis);
  }
  return view;
}

Operand moved_to(Operand view, int32_t buffer) {
  view.buffer = buffer;
  return view;
}

bool is_volatile(const Task& task) {
  const Node* node = task.origin.node;
  return task.as<Task::Opaque>() != nullptr && node != nullptr &&
         (find_op(*node)->random || has_subgraph(*node));
}

bool touches(const Task& task, const Marks& buffers) {
  bool found = false;
  for_each_operand(task, [&](const Operand& x) { found = found || buffers[x.buffer]; });
  return found;
}

void mark_dependents(const std::vector<Task>& tasks, Marks& buffers, Marks& marked) {
  const Uses uses(tasks, buffers.size());
  std::vector<int> pending;
  for (int index = 0; index < std::ssize(tasks); ++index) {
    if (marked[index] || touches(tasks[index], buffers)) pending.push_back(index);
  }
  while (!pending.empty()) {
    const Task& task = tasks[pending.back()];
    marked[pending.back()] = true;
    pending.pop_back();
    for (const Operand& write : task.writes) {
      if (!write || task.accumulates || buffers[write.buffer]) continue;
      buffers[write.buffer] = true;
      for (const auto* users : {&uses.readers[write.buffer], &uses.writers[write.buffer]}) {
        pending.insert(pending.end(), users->begin(), users->end());
      }
    }
  }
}

Marks mark_sources(const std::vector<Task>& tasks, Marks& buffers, const Marks& given) {
  const Uses uses(tasks, buffers.size());
  Marks marked(tasks.size());
  std::vector<int32_t> pending;
  for (int32_t buffer = 0; buffer < std::ssize(buffers); ++buffer) {
    if (buffers[buffer]) pending.push_back(buffer);
  }
  const auto reach = [&](const Operand& x) {
    if (buffers[x.buffer] || (!given.empty() && given[x.buffer])) return;
    buffers[x.buffer] = true;
    pending.push_back(x.buffer);
  };
  while (!pending.empty()) {
    const int32_t buffer = pending.back();
    pending.pop_back();
    for (const int writer : uses.writers[buffer]) {
      marked[writer] = true;
      for_each_operand(tasks[writer], reach);
    }
  }
  return marked;
}

std::vector<Task> select_tasks(const std::vector<Task>& tasks, const Marks& marks, bool mark) {
  std::vector<Task> selected;
  for (std::size_t index = 0; index < tasks.size(); ++index) {
    if (marks[index] == mark) selected.push_back(tasks[index]);
  }
  return selected;
}

}  // namespace recurra
