#include "plan/loops/loop_memory.h"

#include <algorithm>
#include <map>
#include <utility>

#include "passes/tasks/add_axis.h"
#include "passes/tasks/batch_split.h"

namespace recurra {

/// A routine while it is made.
class LoopMemory::Draft {
 public:
  explicit Draft(LoopMemory& memory)
      : builder(memory.outer_->program(), Routine::kArenaRegion), memory_(&memory) {
    builder.use_threads(memory.outer_->settings().threads);
  }

  /// The routine's buffer for one of the trip's, of `bytes` here. Rows lie `row_bytes` apart.
  int32_t buffer_for(int32_t buffer, int64_t bytes, int64_t row_bytes, bool is_written) {
    const Home& home = memory_->homes_[buffer];
    if (!home.base || home.worker_bytes != 0) row_bytes = 0;
    const auto [entry, is_new] = buffers_.try_emplace({buffer, row_bytes});
    Operand& own = entry->second;
    if (!home.base) {
      if (is_new) own = builder.allocate_scratch(bytes);
      return own.buffer;
    }
    const int operand = memory_->operand_for(home.base);
    if (is_new) {
      const auto region = static_cast<int32_t>(Routine::kFirstWindowRegion + windows_.size());
      own = builder.region(region, {DType::kUint8, {bytes}});
      windows_.push_back({operand, home.base.offset * size_of(home.base.dtype), home.clock,
                          home.tick_bytes, row_bytes, home.worker_bytes});
    }
    if (is_written) {
      memory_->written_[operand] = true;
      results_.push_back(own);
    }
    return own.buffer;
  }

  Routine finish() {
    std::shared_ptr<const Plan> plan = builder.finish(results_);
    return plan->steps.empty() ? Routine{} : Routine{std::move(plan), std::move(windows_)};
  }

  PlanBuilder builder;

 private:
  LoopMemory* memory_;
  std::map<std::pair<int32_t, int64_t>, Operand> buffers_;
  std::vector<Window> windows_;
  std::vector<Operand> results_;
};

LoopMemory::LoopMemory(PlanBuilder& outer, std::vector<int64_t> bytes)
    : outer_(&outer), bytes_(std::move(bytes)), homes_(bytes_.size()) {}

Marks LoopMemory::housed() const {
  Marks marks(homes_.size());
  for (int32_t buffer = 0; buffer < std::ssize(marks); ++buffer) marks[buffer] = has_home(buffer);
  return marks;
}

Operand LoopMemory::add_buffer(const Home& home) {
  homes_.push_back(home);
  bytes_.push_back(home.base.elements() * size_of(home.base.dtype));
  Operand view = moved_to(home.base, static_cast<int32_t>(homes_.size() - 1));
  view.offset = 0;
  return view;
}

Operand LoopMemory::outside(const Operand& view) const {
  if (!view) return {};
  const Operand& base = homes_[view.buffer].base;
  Operand result = moved_to(view, base.buffer);
  result.offset += base.offset * size_of(base.dtype) / size_of(view.dtype);
  return result;
}

int LoopMemory::operand_for(const Operand& base) {
  const auto found = std::ranges::find(operands_, base.buffer, &Operand::buffer);
  if (found != operands_.end()) return static_cast<int>(found - operands_.begin());
  operands_.push_back({.dtype = DType::kUint8,
                       .buffer = base.buffer,
                       .shape = {outer_->buffer(base.buffer).bytes},
                       .strides = {1}});
  written_.push_back(false);
  return static_cast<int>(operands_.size()) - 1;
}

Routine LoopMemory::compile_chunk(int64_t count, const std::vector<EdgeCopy>& entries,
                                  const std::vector<Task>& tasks,
                                  const std::vector<EdgeCopy>& exits) {
  if (entries.empty() && tasks.empty() && exits.empty()) return {};
  Draft draft(*this);
  const Uses uses(tasks, bytes_.size());
  const auto lifted = [&](const Operand& view, bool is_written, bool is_scratch = false) {
    if (!view) return view;
    const Home& home = homes_[view.buffer];
    int64_t tick = is_scratch ? 0 : bytes_[view.buffer];
    if (home.base) tick = home.tick_bytes;
    const int64_t bytes = bytes_[view.buffer] * (tick == 0 ? 1 : count);
    const int32_t buffer = draft.buffer_for(view.buffer, bytes, 0, is_written);
    return with_leading_axis(moved_to(view, buffer), count, tick / size_of(view.dtype));
  };
  const auto copy_all = [&](const std::vector<EdgeCopy>& copies) {
    draft.builder.origin = outer_->origin;
    for (const auto& [from, from_trip, to, to_trip] : copies) {
      draft.builder.copy(lifted(from, false).indexed(0, from_trip),
                         lifted(to, true).indexed(0, to_trip));
    }
  };
  copy_all(entries);
  for (Task task : tasks) {
    for (Operand& read : task.reads) read = lifted(read, false);
    for (Operand& write : task.writes) {
      write =
          lifted(write, true,
                 write && task.as<Task::Opaque>() != nullptr &&
                     uses.readers[write.buffer].empty() && uses.writers[write.buffer].size() == 1);
    }
    draft.builder.origin = task.origin.node != nullptr ? task.origin : outer_->origin;
    plan_with_axis(draft.builder, std::move(task));
  }
  copy_all(exits);
  return draft.finish();
}

Routine LoopMemory::compile_trip(const std::vector<Task>& tasks, int64_t group, int64_t rows,
                                 bool alone) {
  if (tasks.empty()) return {};
  Draft draft(*this);
  if (!alone) draft.builder.use_one_thread();
  draft.builder.origin = outer_->origin;
  for (Task task : tasks) {
    const auto narrow = [&](Operand& view, bool is_written) {
      if (!view) return;
      int64_t row_bytes = 0;
      if (group < rows && follows_rows(task, view)) {
        row_bytes = view.shape[0] / rows * view.strides[0] * size_of(view.dtype);
        view.shape[0] = view.shape[0] / rows * group;
      }
      const int64_t bytes = bytes_[view.buffer] / rows * group;
      view.buffer = draft.buffer_for(view.buffer, bytes, row_bytes, is_written);
    };
    for (Operand& read : task.reads) narrow(read, false);
    for (Operand& write : task.writes) narrow(write, true);
    draft.builder.replay(std::move(task));
  }
  return draft.finish();
}

void LoopMemory::add_step(LoopSchedule schedule) {
  std::vector<Operand> reads;
  std::vector<Operand> writes;
  std::vector<int> numbers;
  for (std::size_t index = 0; index < operands_.size(); ++index) {
    std::vector<Operand>& list = written_[index] ? writes : reads;
    const int position = static_cast<int>(list.size());
    numbers.push_back(written_[index] ? ~position : position);
    list.push_back(operands_[index]);
  }
  if (writes.empty()) return;
  for (auto* pair :
       {&schedule.before, &schedule.restore, &schedule.replay, &schedule.core, &schedule.after}) {
    for (Routine& routine : *pair) {
      for (Window& window : routine.windows) window.operand = numbers[window.operand];
      if (!routine.plan) continue;
      schedule.arena_bytes =
          std::max(schedule.arena_bytes, round_up(routine.plan->arena_bytes, kCacheLineBytes));
    }
  }
  schedule.arena_operand = ~static_cast<int>(writes.size());
  writes.push_back(outer_->allocate_scratch(schedule.arena_bytes * schedule.workers));
  outer_->step(reads, writes, make_loop_step(std::move(schedule)));
}

}  // namespace recurra
