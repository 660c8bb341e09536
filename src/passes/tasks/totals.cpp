#include "passes/tasks/totals.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

namespace recurra {
namespace {

using math::Primitive;

/// Whether the task's result on sums of what varies is the sum of its results.
bool is_linear(const Task& task, const Marks& varies, const Marks& zeros) {
  if (!std::ranges::all_of(task.writes, [](const Operand& x) { return x && is_float(x.dtype); })) {
    return false;
  }
  const auto moves = [&](std::size_t index) { return varies[task.reads[index].buffer]; };
  const auto adds_up = [&](std::size_t index) {
    return !task.reads[index] || moves(index) || zeros[task.reads[index].buffer];
  };
  if (task.as<Task::Copy>() != nullptr) return adds_up(0);
  if (task.as<Task::Product>() != nullptr) return moves(0) != moves(1) && adds_up(2);
  if (const auto* reduce = task.as<Task::Reduce>()) {
    return reduce->reduction == math::Reduction::kSum && moves(0);
  }
  if (const auto* rows = task.as<Task::Rows>()) {
    return rows->converts && is_float(task.reads[0].dtype) && moves(0);
  }
  const auto* sweep = task.as<Task::Sweep>();
  if (sweep == nullptr) return false;
  const math::Instruction& only = sweep->program[0];
  const auto is_moving = [&](int argument) {
    const math::Argument& x = only.arguments[argument];
    return x.kind == math::Argument::Kind::kInput && moves(x.index);
  };
  switch (only.primitive) {
    case Primitive::kNeg:
      return is_moving(0);
    case Primitive::kAdd:
    case Primitive::kSub:
      return is_moving(0) && is_moving(1);
    case Primitive::kMul:
      return is_moving(0) != is_moving(1);
    case Primitive::kDiv:
      return is_moving(0) && !is_moving(1);
    default:
      return false;
  }
}

/// The linear tasks whose results only other such tasks read.
Marks find_tail(const TaskList& trip, const Uses& uses, const Marks& varies, const Marks& zeros,
                const Marks& kept) {
  Marks tail(trip.tasks.size());
  const auto all_in_tail = [&](const std::vector<int>& tasks) {
    return std::ranges::all_of(tasks, [&](int task) { return tail[task]; });
  };
  for (std::size_t index = 0; index < tail.size(); ++index) {
    const Task& task = trip.tasks[index];
    tail[index] = is_linear(task, varies, zeros) && varies[task.writes[0].buffer] &&
                  !kept[task.writes[0].buffer];
  }
  for (bool changed = true; changed;) {
    changed = false;
    for (int64_t index = std::ssize(tail) - 1; index >= 0; --index) {
      if (!tail[index]) continue;
      const int32_t buffer = trip.tasks[index].writes[0].buffer;
      tail[index] = all_in_tail(uses.readers[buffer]) && all_in_tail(uses.writers[buffer]);
      changed = changed || !tail[index];
    }
  }
  return tail;
}

class Summing {
 public:
  Summing(TaskList& trip, const Marks& varies, const Marks& zeros, const Marks& kept)
      : trip_(&trip),
        varies_(&varies),
        zeros_(&zeros),
        kept_(&kept),
        uses_(trip.tasks, trip.bytes.size()),
        tail_(find_tail(trip, uses_, varies, zeros, kept)),
        gone_(tail_) {}

  Totals run(std::vector<Operand>& wanted) {
    for (const Operand& view : wanted) {
      if (view) wanted_.insert(view.buffer);
    }
    for (Task& task : select_tasks(trip_->tasks, tail_)) {
      for (Operand& read : task.reads) read = summed(read);
      totals_.finish.push_back(std::move(task));
    }
    for (Operand& view : wanted) view = summed(view);
    trip_->tasks = select_tasks(trip_->tasks, gone_, false);
    trip_->tasks.insert(trip_->tasks.end(), added_.begin(), added_.end());
    return std::move(totals_);
  }

 private:
  /// The view as the tasks after the loop see it.
  Operand summed(const Operand& view) {
    if (!view || !(*varies_)[view.buffer]) return view;
    const std::vector<int>& writers = uses_.writers[view.buffer];
    if (!writers.empty() && tail_[writers[0]]) return view;
    const auto [entry, is_new] = sum_of_.try_emplace(view.buffer);
    if (is_new) entry->second = start_sum(trip_->whole(view.buffer, view.dtype));
    return moved_to(view, entry->second);
  }

  int32_t start_sum(const Operand& part) {
    if (part.dtype != DType::kFloat16) {
      const Operand sum = totals_.sums.emplace_back(trip_->add_buffer(part.dtype, part.shape));
      const bool is_private = std::ranges::all_of(uses_.readers[part.buffer],
                                                  [&](int reader) { return tail_[reader]; });
      add_onto(sum, part, is_private);
      return sum.buffer;
    }
    const Operand wide = trip_->add_buffer(DType::kFloat32, part.shape);
    const Operand sum = totals_.sums.emplace_back(trip_->add_buffer(wide.dtype, part.shape));
    const Operand rounded = trip_->add_buffer(part.dtype, part.shape);
    if (part.elements() == 0) return rounded.buffer;
    added_.push_back(cast_task(part, wide));
    added_.push_back({Task::Copy{}, {wide}, {sum}, {}, true});
    totals_.finish.push_back(cast_task(sum, rounded));
    return rounded.buffer;
  }

  /// With `is_private`, nothing else in the trip reads `part`, so it need not be made.
  void add_onto(const Operand& sum, Operand part, bool is_private) {
    const std::vector<int>& writers = uses_.writers[part.buffer];
    Origin origin;
    if (!writers.empty()) {
      const Task& first = trip_->tasks[writers[0]];
      origin = first.origin;
      if (first.writes[0].buffer == part.buffer && first.writes[0].dtype == part.dtype &&
          trip_->is_whole(first.writes[0])) {
        if (is_private && !(*kept_)[part.buffer] && redirect(writers, sum)) return;
        part = first.writes[0];  // in the writer's shape, so that the two can fuse
      }
    }
    if (part.elements() == 0) return;
    added_.push_back({Task::Copy{}, {part}, {moved_to(part, sum.buffer)}, origin, true});
  }

  /// Has the writers of a buffer add onto `sum` instead, if they are one product, or a copy and
  /// then tasks that add onto it, as for the rows that a lookup took.
  bool redirect(const std::vector<int>& writers, const Operand& sum) {
    const auto adds = [&](int writer) {
      const auto* opaque = trip_->tasks[writer].as<Task::Opaque>();
      return opaque != nullptr && opaque->adds;
    };
    const Task& first = trip_->tasks[writers[0]];
    const bool is_product = first.as<Task::Product>() != nullptr && !first.reads[2];
    if (!std::all_of(writers.begin() + 1, writers.end(), adds)) return false;
    if (!is_product) {
      if (first.as<Task::Copy>() == nullptr) return false;
      const Operand& from = first.reads[0];
      if (!(*zeros_)[from.buffer]) {
        if (!trip_->is_whole(from) || !(*varies_)[from.buffer]) return false;
        add_onto(sum, from,
                 uses_.readers[from.buffer].size() == 1 && !wanted_.contains(from.buffer));
      }
      gone_[writers[0]] = true;
    }
    for (const int writer : writers) {
      trip_->tasks[writer].writes[0].buffer = sum.buffer;
      trip_->tasks[writer].accumulates = true;
    }
    return true;
  }

  TaskList* trip_;
  const Marks* varies_;
  const Marks* zeros_;
  const Marks* kept_;
  Uses uses_;
  Marks tail_;
  Marks gone_;
  std::set<int32_t> wanted_;
  std::map<int32_t, int32_t> sum_of_;
  std::vector<Task> added_;
  Totals totals_;
};

}  // namespace

Totals sum_over_trips(TaskList& trip, std::vector<Operand>& wanted, const Marks& varies,
                      const Marks& zeros, const Marks& kept) {
  return Summing(trip, varies, zeros, kept).run(wanted);
}

}  // namespace recurra
