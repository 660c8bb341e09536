#include "passes/tasks/join_sweeps.h"

#include <algorithm>
#include <utility>

#include "passes/tasks/task_list.h"

namespace recurra {
namespace {

using math::Argument;
using math::Instruction;
using math::Primitive;
using Kind = Argument::Kind;

/// Turns a product that only one sum reads into a part of that sum, and drops what nothing reads.
void compact(Task::Sweep& sweep) {
  std::vector<Instruction>& program = sweep.program;
  std::vector<int> readers(program.size());
  for (const int result : sweep.results) readers[result] += 2;
  for (int64_t index = std::ssize(program) - 1; index >= 0; --index) {
    for (const Argument& x : program[index].arguments) {
      if (x.kind == Kind::kResult && readers[index] > 0) ++readers[x.index];
    }
  }
  for (std::size_t index = 0; index < program.size(); ++index) {
    Instruction& sum = program[index];
    for (int side = 0; side < 2 && readers[index] > 0 && sum.primitive == Primitive::kAdd; ++side) {
      const Argument x = sum.arguments[side];
      if (x.kind != Kind::kResult || readers[x.index] != 1) continue;
      const Instruction& product = program[x.index];
      if (product.primitive != Primitive::kMul) continue;
      sum = {Primitive::kMulAdd,
             {product.arguments[0], product.arguments[1], sum.arguments[1 - side]}};
      readers[x.index] = 0;
    }
  }
  std::vector<int> position(program.size());
  int count = 0;
  for (std::size_t index = 0; index < program.size(); ++index) {
    if (readers[index] == 0) continue;
    for (Argument& x : program[index].arguments) {
      if (x.kind == Kind::kResult) x.index = position[x.index];
    }
    position[index] = count;
    program[count++] = program[index];
  }
  program.resize(count);
  for (int& result : sweep.results) result = position[result];
}

}  // namespace

Task join_sweeps(std::span<const Task* const> sweeps, FunctionRef<bool(const Operand&)> is_stored) {
  Task joined{.work = Task::Sweep{}, .reads = {}, .writes = {}, .origin = sweeps.back()->origin};
  Task::Sweep all;
  std::vector<std::pair<const Operand*, Argument>> seen;
  const auto argument_for = [&](const Operand& read) {
    for (const auto& [view, argument] : seen) {
      if (same_view(*view, read)) return argument;
    }
    joined.reads.push_back(read);
    const Argument input{Kind::kInput, static_cast<int>(joined.reads.size()) - 1};
    return seen.emplace_back(&read, input).second;
  };
  for (const Task* task : sweeps) {
    const Task::Sweep& sweep = *task->as<Task::Sweep>();
    const int first = static_cast<int>(all.program.size());
    for (Instruction instruction : sweep.program) {
      for (Argument& x : instruction.arguments) {
        if (x.kind == Kind::kResult) {
          x.index += first;
        } else if (x.kind == Kind::kInput) {
          x = argument_for(task->reads[x.index]);
        }
      }
      all.program.push_back(instruction);
    }
    for (std::size_t index = 0; index < task->writes.size(); ++index) {
      const Operand& write = task->writes[index];
      Argument result{Kind::kResult, first + sweep.results[index]};
      seen.emplace(seen.begin(), &write, result);
      if (!is_stored(write)) continue;
      if (std::ranges::count(all.results, result.index) > 0) {
        all.program.push_back({Primitive::kCopy, {result}});
        result.index = static_cast<int>(all.program.size()) - 1;
      }
      all.results.push_back(result.index);
      joined.writes.push_back(write);
    }
  }
  compact(all);
  joined.work = std::move(all);
  return joined;
}

}  // namespace recurra
