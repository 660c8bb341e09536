#include "passes/tasks/lift_states.h"

#include <algorithm>
#include <optional>
#include <utility>

namespace recurra {
namespace {

using math::Link;
using math::Primitive;

// Each try walks the whole trip.
constexpr int kMostTries = 256;

std::optional<Link::Kind> link_kind(Primitive primitive, bool value_is_first) {
  switch (primitive) {
    case Primitive::kAdd:
      return Link::Kind::kAdd;
    case Primitive::kSub:
      return value_is_first ? Link::Kind::kSubtract : Link::Kind::kSubtractFrom;
    case Primitive::kMul:
      return Link::Kind::kMultiply;
    case Primitive::kNeg:
      return Link::Kind::kNegate;
    default:
      return std::nullopt;
  }
}

/// Gives all the operands `columns` in dense or repeated rows, if their strides allow.
bool lay_in_rows(Task& task, int64_t columns) {
  const Shape shape = {task.writes[0].elements() / columns, columns};
  Task laid = task;
  for (auto* operands : {&laid.reads, &laid.writes}) {
    for (Operand& x : *operands) {
      const auto view = x.try_reshape(shape);
      if (!view || (columns > 1 && view->strides[1] != 0 && view->strides[1] != 1)) return false;
      x = *view;
    }
  }
  task = std::move(laid);
  return true;
}

/// Reads the tasks that lead from a state to the next, in order, as links.
class ChainReader {
 public:
  ChainReader(const TaskList& trip, const Carry& state)
      : trip_(&trip), state_(&state), values_{state.old.buffer} {}

  bool add(const Task& task) {
    const auto* sweep = task.as<Task::Sweep>();
    if (sweep == nullptr || sweep->program.size() != 1 || links_.size() == math::kMostLinks ||
        !is_like_state(task.writes[0])) {
      return false;
    }
    const math::Instruction& only = sweep->program[0];
    const bool is_unary = only.primitive == Primitive::kNeg;
    // A literal is no read.
    if (task.reads.size() != (is_unary ? 1 : 2)) return false;
    const Operand& first = task.reads[only.arguments[0].index];
    const Operand& second = task.reads[only.arguments[is_unary ? 0 : 1].index];
    const bool value_is_first = first.buffer == values_.back();
    const Operand& value = value_is_first ? first : second;
    const std::optional<Link::Kind> kind = link_kind(only.primitive, value_is_first);
    if (!kind || value.buffer != values_.back() || !is_like_state(value)) return false;
    Link link{*kind};
    if (!is_unary && !bind(link, value_is_first ? second : first)) return false;
    links_.push_back(link);
    values_.push_back(task.writes[0].buffer);
    last_ = &task;
    return true;
  }

  std::optional<Task> finish(bool backwards) const {
    Task task{
        Task::Recurrence{links_, backwards}, inputs_, {state_->old, state_->next}, last_->origin};
    const Shape& shape = last_->writes[0].shape;
    const bool fits = lay_in_rows(task, shape.elements()) || lay_in_rows(task, shape.back());
    return fits ? std::optional(std::move(task)) : std::nullopt;
  }

 private:
  bool is_like_state(const Operand& x) const {
    return x.dtype == DType::kFloat32 && x.elements() == state_->old.elements() &&
           trip_->is_whole(x);
  }

  bool bind(Link& link, const Operand& operand) {
    const auto position = std::ranges::find(values_, operand.buffer) - values_.begin();
    if (position == std::ssize(values_)) {
      link.operand = static_cast<int>(inputs_.size());
      inputs_.push_back(operand);
      return true;
    }
    if (!is_like_state(operand) || (position != held_ && position < held_until_)) return false;
    if (position > 0) links_[position - 1].is_held = true;
    held_ = position;
    held_until_ = std::ssize(values_);
    return true;
  }

  const TaskList* trip_;
  const Carry* state_;
  /// The buffers of the state and of each link's result.
  std::vector<int32_t> values_;
  std::vector<Link> links_;
  std::vector<Operand> inputs_;
  /// Among `values_`: the one that is held, and the first that may take its place.
  int64_t held_ = 0;
  int64_t held_until_ = 0;
  const Task* last_ = nullptr;
};

/// `unknown` marks the other buffers that are known only trip by trip.
bool lift_state(TaskList& trip, const Carry& state, Marks unknown, bool backwards) {
  const auto& [old, next] = state;
  const std::size_t count = trip.tasks.size();
  Marks late(count);
  mark_dependents(trip.tasks, unknown, late);
  if (unknown[next.buffer] || old.elements() == 0) return false;

  Marks from_old(unknown.size());
  from_old[old.buffer] = true;
  Marks follows(count);
  mark_dependents(trip.tasks, from_old, follows);
  std::optional<Task> recurrence = Task{Task::Recurrence{}, {next}, {old, next}};
  if (from_old[next.buffer]) {
    Marks to_next(unknown.size());
    to_next[next.buffer] = true;
    const Marks leads = mark_sources(trip.tasks, to_next, unknown);
    ChainReader reader(trip, state);
    for (std::size_t index = 0; index < count; ++index) {
      if (follows[index] && leads[index] && !reader.add(trip.tasks[index])) return false;
    }
    recurrence = reader.finish(backwards);
    if (!recurrence) return false;
  }
  std::vector<Task> tasks = select_tasks(trip.tasks, follows, false);
  tasks.push_back(*std::move(recurrence));
  for (Task& task : select_tasks(trip.tasks, follows)) {
    if (task.writes[0].buffer != next.buffer) tasks.push_back(std::move(task));
  }
  trip.tasks = std::move(tasks);
  return true;
}

}  // namespace

Marks lift_states(TaskList& trip, std::span<const Carry> states, const Marks& bulky,
                  bool backwards) {
  Marks lifted(states.size());
  int tries = 0;
  for (bool changed = true; changed;) {
    changed = false;
    for (std::size_t index = 0; index < states.size() && ++tries <= kMostTries; ++index) {
      if (lifted[index]) continue;
      Marks unknown = bulky;
      for (std::size_t other = 0; other < states.size(); ++other) {
        if (other != index && !lifted[other]) unknown[states[other].old.buffer] = true;
      }
      if (lift_state(trip, states[index], std::move(unknown), backwards)) {
        lifted[index] = changed = true;
      }
    }
  }
  return lifted;
}

}  // namespace recurra
