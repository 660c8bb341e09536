#include "ops/task.h"

#include <utility>

#include "kernels/convert.h"
#include "kernels/isa.h"
#include "ops/math/recurrence.h"
#include "ops/math/reduction.h"
#include "ops/math/split_work.h"
#include "ops/math/sweep.h"
#include "ops/product/gemm_plan.h"
#include "ops/shapes.h"

namespace recurra {
namespace {

bool has_dense_rows(const Operand& operand) {
  for (int axis = operand.rank() - 1; axis >= 0; --axis) {
    if (operand.shape[axis] > 1) return operand.strides[axis] == 1;
  }
  return true;
}

void plan_rows(StepContext& ctx, const Task::Rows& rows, Task& task) {
  for (Operand& read : task.reads) read = ctx.dense(read);
  ctx.step(task.reads, task.writes,
           rows.make(ctx, without_last(task.writes[0].shape, 1).elements()));
}

}  // namespace

Task sweep_task(math::Primitive primitive, std::vector<Operand> reads, const Operand& write) {
  math::Instruction instruction{primitive};
  for (int index = 0; index < std::ssize(reads); ++index) {
    instruction.arguments[index] = {math::Argument::Kind::kInput, index};
  }
  return {Task::Sweep{{instruction}, {0}}, std::move(reads), {write}};
}

Task cast_task(const Operand& from, const Operand& to) {
  const auto make = [source = from.dtype, target = to.dtype](const StepContext& ctx,
                                                             int64_t count) -> StepFunction {
    const auto fast = kernels<ConvertKernels>().find(source, target);
    const math::SplitWork work(ctx, count, fast != nullptr ? 3 : 32);
    return [=, in_bytes = size_of(source), out_bytes = size_of(target)](const StepArgs& args) {
      work.run([&](int64_t begin, int64_t end) {
        const char* const in = args.in<char>(0) + begin * in_bytes;
        char* const out = args.out<char>(0) + begin * out_bytes;
        fast != nullptr ? fast(in, out, end - begin)
                        : convert(in, source, out, target, end - begin);
      });
    };
  };
  return {Task::Rows{.make = make, .converts = true},
          {in_rows(from, from.elements())},
          {in_rows(to, to.elements())}};
}

Operand in_rows(const Operand& operand, int64_t rows) {
  if (!operand) return {};
  Operand view = operand;
  view.shape = {rows, rows == 0 ? 1 : operand.elements() / rows};
  view.strides = {view.shape[1], 1};
  return view;
}

void plan_task(StepContext& ctx, Task task) {
  if (task.as<Task::Product>() != nullptr) return plan_product_task(ctx, task);
  if (const auto* recurrence = task.as<Task::Recurrence>()) {
    return math::plan_recurrence(ctx, *recurrence, task.reads, task.writes[0], task.writes[1]);
  }
  // What a kernel cannot write where it belongs, it writes to a buffer first.
  std::vector<std::pair<Operand, Operand>> moves;
  for (Operand& write : task.writes) {
    if (!write || (task.as<Task::Sweep>() != nullptr ? has_dense_rows(write) : write.is_dense())) {
      continue;
    }
    write = moves.emplace_back(ctx.allocate(write.dtype, write.shape), write).first;
  }
  if (const auto* sweep = task.as<Task::Sweep>()) {
    math::plan_sweep(ctx, *sweep, task.reads, task.writes);
  } else if (const auto* reduce = task.as<Task::Reduce>()) {
    math::plan_reduction(ctx, *reduce, ctx.dense(task.reads[0]), task.writes[0]);
  } else {
    plan_rows(ctx, std::get<Task::Rows>(task.work), task);
  }
  for (const auto& [from, to] : moves) ctx.copy(from, to);
}

}  // namespace recurra
