#include "passes/tasks/rewrite.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "passes/tasks/phases.h"

namespace recurra {
namespace {

using math::Argument;
using math::Instruction;
using math::Primitive;
using Kind = Argument::Kind;

void split_sweep(TaskList& list, const Task& task, std::vector<Task>& parts) {
  const Task::Sweep& sweep = *task.as<Task::Sweep>();
  const Operand output = squeezed(task.writes[0]);
  std::vector<Operand> results;
  const auto add = [&](Instruction instruction, bool is_last) {
    Task part{.work = Task::Sweep{}, .reads = {}, .writes = {}, .origin = task.origin};
    for (Argument& x : instruction.arguments) {
      if (x.kind != Kind::kInput && x.kind != Kind::kResult) continue;
      part.reads.push_back(x.kind == Kind::kInput ? squeezed(task.reads[x.index])
                                                  : results[x.index]);
      x = {Kind::kInput, static_cast<int>(part.reads.size()) - 1};
    }
    part.work = Task::Sweep{{instruction}, {0}};
    part.writes = {is_last ? output : list.add_buffer(output.dtype, output.shape)};
    return parts.emplace_back(std::move(part)).writes[0];
  };
  for (const Instruction& instruction : sweep.program) {
    const bool is_last = &instruction == &sweep.program.back();
    if (instruction.primitive != Primitive::kMulAdd) {
      results.push_back(add(instruction, is_last));
      continue;
    }
    const auto& [a, b, c] = instruction.arguments;
    const Argument product{Kind::kResult, static_cast<int>(results.size())};
    results.push_back(add({Primitive::kMul, {a, b}}, false));
    results.back() = add({Primitive::kAdd, {product, c}}, is_last);
  }
}

void multiply_by_sweeps(TaskList& list, const Task& task, std::vector<Task>& tasks) {
  const Operand& c = task.writes[0];
  const auto spread = [&](const Operand& x) { return squeezed(x.broadcast_to(c.shape)); };
  const Operand& start = task.reads[2];
  const Operand product = squeezed(start ? list.add_buffer(c.dtype, c.shape) : c);
  tasks.push_back(
      sweep_task(Primitive::kMul, {spread(task.reads[0]), spread(task.reads[1])}, product));
  tasks.back().origin = task.origin;
  if (!start) return;
  tasks.push_back(sweep_task(Primitive::kAdd, {product, spread(start)}, squeezed(c)));
  tasks.back().origin = task.origin;
}

/// The product that makes all of `view` for one reader alone, or -1.
int find_product(const TaskList& list, const Uses& uses, const Marks& kept, const Operand& view) {
  const auto buffer = static_cast<std::size_t>(view.buffer);
  if (buffer >= kept.size() || kept[buffer] || uses.writers[buffer].size() != 1 ||
      uses.readers[buffer].size() != 1 || !list.is_whole(view)) {
    return -1;
  }
  const int writer = uses.writers[buffer][0];
  const Task& task = list.tasks[writer];
  return task.as<Task::Product>() != nullptr && list.is_whole(task.writes[0]) ? writer : -1;
}

/// Absorbs each sum that it can. A sum that this makes may be absorbed by the next round.
bool absorb_once(TaskList& list, std::vector<int>& stages, Marks& kept) {
  const Uses uses(list.tasks, list.bytes.size());
  // For each task, a sum to do just before it.
  std::vector<std::optional<Task>> sums(list.tasks.size());
  Marks changed(list.tasks.size());
  for (std::size_t index = 0; index < list.tasks.size(); ++index) {
    Task& sum = list.tasks[index];
    const auto* sweep = sum.as<Task::Sweep>();
    if (sweep == nullptr || sweep->program.size() != 1 || sum.reads.size() != 2 ||
        sweep->program[0].primitive != Primitive::kAdd || !list.is_whole(sum.writes[0])) {
      continue;
    }
    for (int side = 0; side < 2; ++side) {
      const int writer = find_product(list, uses, kept, sum.reads[side]);
      const int stage = stages[sum.reads[side].buffer];
      const int other_stage = stages[sum.reads[1 - side].buffer];
      if (writer < 0 || changed[writer] || other_stage > stage) continue;
      Task product = list.tasks[writer];
      Operand& c = product.writes[0];
      std::optional<Operand> start = sum.reads[1 - side].try_reshape(c.shape);
      if (!start || (start->strides.back() != 0 && start->strides.back() != 1)) continue;
      if (const Operand& first = product.reads[2]) {
        const int early = std::max(stages[first.buffer], other_stage);
        if (early >= stage) continue;
        const Operand both = list.add_buffer(c.dtype, c.shape);
        stages.push_back(early);
        sums[index] =
            sweep_task(Primitive::kAdd, {squeezed(first), squeezed(*start)}, squeezed(both));
        sums[index]->origin = sum.origin;
        start = both;
      }
      product.reads[2] = *start;
      c.buffer = sum.writes[0].buffer;
      list.tasks[writer].writes.clear();
      sum = std::move(product);
      changed[writer] = changed[index] = true;
      break;
    }
  }
  std::vector<Task> tasks;
  for (std::size_t index = 0; index < sums.size(); ++index) {
    if (sums[index]) tasks.push_back(*std::move(sums[index]));
    if (!list.tasks[index].writes.empty()) tasks.push_back(std::move(list.tasks[index]));
  }
  list.tasks = std::move(tasks);
  kept.resize(list.bytes.size());
  return std::ranges::count(changed, true) > 0;
}

}  // namespace

void split_sweeps(TaskList& list) {
  std::vector<Task> tasks;
  for (Task& task : list.tasks) {
    if (task.as<Task::Sweep>() != nullptr && is_float(task.writes[0].dtype)) {
      split_sweep(list, task, tasks);
    } else {
      tasks.push_back(std::move(task));
    }
  }
  list.tasks = std::move(tasks);
}

void reshape_products(TaskList& list) {
  std::vector<Task> tasks;
  for (Task& task : list.tasks) {
    if (task.as<Task::Product>() == nullptr) {
      tasks.push_back(std::move(task));
      continue;
    }
    if (task.reads[0].shape.back() == 1 && !task.accumulates &&
        task.reads[2].buffer != task.writes[0].buffer) {
      multiply_by_sweeps(list, task, tasks);
      continue;
    }
    const auto change_all = [&](const auto& change) {
      for (Operand& x : task.reads) x = x ? change(x) : x;
      task.writes[0] = change(task.writes[0]);
    };
    const Operand& c = task.writes[0];
    for (int axis = c.rank() - 3; axis >= 0; --axis) {
      if (c.shape[axis] == 1) change_all([&](const Operand& x) { return x.indexed(axis, 0); });
    }
    const int rows = c.rank() - 2;
    const Operand& start = task.reads[2];
    if (c.shape.back() == 1 && c.shape[rows] > 1 && c.strides[rows] == 1 &&
        (!start || start.strides[rows] == 0 || start.strides[rows] == 1)) {
      change_all([&](const Operand& x) { return x.swapped(rows, rows + 1); });
      std::swap(task.reads[0], task.reads[1]);
    }
    tasks.push_back(std::move(task));
  }
  list.tasks = std::move(tasks);
}

void join_weights(TaskList& list, const Marks& varies, const Marks& kept, int64_t trips) {
  const Uses uses(list.tasks, list.bytes.size());
  const auto is_by_weights = [&](const Task& task) {
    return multiplies_by_weights(task, varies) && task.writes[0].rank() == 2;
  };
  std::vector<Task> tasks;
  for (const Task& task : list.tasks) {
    tasks.push_back(task);
    const int writer = is_by_weights(task) ? find_product(list, uses, kept, task.reads[0]) : -1;
    if (writer < 0) continue;
    const Task& first = list.tasks[writer];
    if (!is_by_weights(first) || first.reads[2] || first.writes[0].shape != task.reads[0].shape) {
      continue;
    }
    const Operand& v = first.reads[1];
    const Operand& w = task.reads[1];
    const Shape shape = {v.shape[0], w.shape[1]};
    const auto saved = static_cast<double>(w.elements() - shape.elements());
    if (saved * static_cast<double>(trips * task.writes[0].shape[0]) <=
        2 * static_cast<double>(v.shape[0]) * static_cast<double>(w.elements())) {
      continue;
    }
    const Operand joined = list.add_buffer(w.dtype, shape);
    tasks.back() = {Task::Product{}, {v, w, {}}, {joined}, task.origin};
    tasks.emplace_back(task).reads = {first.reads[0], joined, task.reads[2]};
  }
  list.tasks = std::move(tasks);
}

void absorb_sums(TaskList& list, std::vector<int>& stages, const Marks& kept) {
  constexpr int kMostRounds = 4;
  Marks growing = kept;
  for (int round = 0; round < kMostRounds && absorb_once(list, stages, growing); ++round) continue;
}

}  // namespace recurra
