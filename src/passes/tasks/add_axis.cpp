#include "passes/tasks/add_axis.h"

#include <algorithm>
#include <utility>

#include "base/interrupt.h"
#include "ops/shapes.h"
#include "passes/tasks/task_list.h"

namespace recurra {
namespace {

int64_t count_slices(const Task& task) {
  return std::ranges::find_if(task.writes, [](const Operand& x) { return bool{x}; })->shape[0];
}

void plan_slice_by_slice(StepContext& ctx, const Task& task, StepFunction function) {
  std::vector<int64_t> steps_bytes;
  for (const auto* operands : {&task.reads, &task.writes}) {
    for (const Operand& x : *operands)
      steps_bytes.push_back(x ? x.strides[0] * size_of(x.dtype) : 0);
  }
  ctx.step(task.reads, task.writes,
           [function = std::move(function), steps_bytes, count = count_slices(task),
            reads = task.reads.size(),
            places = std::vector<Location>(steps_bytes.size())](const StepArgs& args) mutable {
             constexpr std::uintptr_t kAbsolute[] = {0};
             for (std::size_t i = 0; i < places.size(); ++i) {
               places[i].offset_bytes =
                   reinterpret_cast<std::uintptr_t>(i < reads ? args.in(i) : args.out(i - reads));
             }
             CallState& call = args.call();
             const std::uint64_t key = call.random_key;
             for (int64_t slice = 0; slice < count; ++slice) {
               if (slice % 16 == 15) check_interrupt();
               call.random_key = key_of_slice(key, slice);
               function(StepArgs(kAbsolute, places.data(), places.data() + reads, call));
               for (std::size_t i = 0; i < places.size(); ++i) {
                 places[i].offset_bytes += steps_bytes[i];
               }
             }
             call.random_key = key;
           });
}

void plan_rows(StepContext& ctx, Task task) {
  const Task::Rows& rows = *task.as<Task::Rows>();
  const auto parameters = std::span(task.reads).last(rows.parameters);
  if (std::ranges::any_of(parameters, [](const Operand& x) { return x && x.strides[0] != 0; })) {
    return plan_slice_by_slice(ctx, task, rows.make(ctx, task.writes[0].shape[1]));
  }
  for (Operand& parameter : parameters) {
    if (parameter) parameter = parameter.indexed(0, 0);
  }
  ctx.add(std::move(task));
}

/// Makes the leading axis a part of the axis `depth`.
Operand deepened(StepContext& ctx, const Operand& x, int depth) {
  Operand moved = x;
  for (int axis = 0; axis + 1 < depth; ++axis) moved = moved.swapped(axis, axis + 1);
  Shape shape = resized(moved.shape, depth, x.shape[0] * x.shape[depth]);
  shape.erase(depth - 1);
  return ctx.reshape(moved, shape);
}

/// Sums over the leading axis, which all operands then lack.
void sum_slices(StepContext& ctx, Task& task) {
  Operand& total = task.writes[0];
  if (task.as<Task::Product>() != nullptr) {
    task.reads[0] = deepened(ctx, task.reads[0], total.rank() - 1);
    task.reads[1] = deepened(ctx, task.reads[1], total.rank() - 2);
    total = total.indexed(0, 0);
    return;
  }
  const int64_t count = total.shape[0];
  total = total.indexed(0, 0);
  const Operand sum = ctx.allocate(total.dtype, total.shape);
  ctx.add({Task::Reduce{math::Reduction::kSum},
           {ctx.reshape(task.reads[0], {1, count, sum.elements()})},
           {ctx.reshape(sum, {1, 1, sum.elements()})}});
  task.reads[0] = sum;
}

}  // namespace

Operand with_leading_axis(Operand view, int64_t count, int64_t stride) {
  view.shape.insert(0, count);
  view.strides.insert(0, stride);
  return view;
}

void plan_with_axis(StepContext& ctx, Task task) {
  if (const auto* opaque = task.as<Task::Opaque>()) {
    return plan_slice_by_slice(ctx, task, opaque->function);
  }
  if (task.as<Task::Rows>() != nullptr) return plan_rows(ctx, std::move(task));
  if (task.accumulates) {
    sum_slices(ctx, task);
    add_in_place(task);
  }
  ctx.add(std::move(task));
}

void add_in_place(Task& task) {
  if (!std::exchange(task.accumulates, false)) return;
  const Operand total = task.writes[0];
  if (task.as<Task::Product>() != nullptr) task.reads[2] = total;
  if (task.as<Task::Copy>() == nullptr) return;
  const Origin origin = task.origin;
  task = sweep_task(math::Primitive::kAdd, {total, task.reads[0]}, total);
  task.origin = origin;
}

}  // namespace recurra
