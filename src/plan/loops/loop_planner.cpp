#include "plan/loops/loop_planner.h"

#include <algorithm>
#include <utility>

#include "base/parallel.h"
#include "ops/product/gemm_plan.h"
#include "ops/shapes.h"
#include "passes/tasks/add_axis.h"
#include "passes/tasks/batch_split.h"
#include "passes/tasks/fuse_sweeps.h"
#include "passes/tasks/lift_states.h"

namespace recurra {
namespace {

// What the trips of one chunk hand from phase to phase stays in the second-level cache...
constexpr int64_t kChunkBytes = 128 << 10;
constexpr int64_t kLongestChunk = 256;
// ...unless a product would then have too few rows to pay for sweeping its weights.
constexpr int64_t kFewestRows = 144;
// Fewer trips than this do not pay for the copies at the ends of a chunk of states.
constexpr int64_t kFewestLiftedTrips = 4;
// A group of rows takes about this much of a bulky state, so that it stays in the first level.
constexpr int64_t kGroupStateBytes = 16 << 10;
// Weights beyond this are better shared among threads than read by each.
constexpr int64_t kCachedWeightBytes = 1 << 20;

void mark_touched(const std::vector<Task>& tasks, Marks& marks) {
  for (const Task& task : tasks) {
    for_each_operand(task, [&](const Operand& x) { marks[x.buffer] = true; });
  }
}

/// In multiply-adds of a matrix product.
double work_of(const Task& task) {
  constexpr double kPerElement = 6;
  const auto elements = static_cast<double>(task.writes[0].elements());
  if (task.as<Task::Product>() != nullptr) {
    return elements * static_cast<double>(task.reads[0].shape.back());
  }
  const auto* sweep = task.as<Task::Sweep>();
  return kPerElement * elements * static_cast<double>(sweep != nullptr ? sweep->program.size() : 1);
}

Operand stack_of(PlanBuilder& outer, const Operand& like, int64_t count) {
  return outer.allocate(like.dtype, join_shapes({count}, like.shape));
}

}  // namespace

LoopPlanner::LoopPlanner(PlanBuilder& outer, const std::shared_ptr<const Trip>& trip,
                         const ScanCall& call, bool backwards)
    : outer_(&outer), trip_(trip.get()), memory_(outer, trip->bytes) {
  outer.keep(trip);
  schedule_.steps = call.steps();
  schedule_.backwards = backwards;
  if (!backwards) schedule_.most_trips = outer.settings().limits.max_loop_trips;
  for (int index = call.states; index < std::ssize(call.inputs); ++index) {
    const Operand& input = trip->inputs[index];
    if (index < call.states + call.sequences) {
      stream(input, call.inputs[index]);
    } else if (input && !trip->constants[input.buffer].defined()) {
      fix(input, outer.dense(call.inputs[index]));
    }
  }
}

void LoopPlanner::fix(const Operand& buffer, const Operand& place) {
  memory_.set_home(buffer.buffer, {place});
}

void LoopPlanner::stream(const Operand& buffer, const Operand& sequence) {
  Operand base = sequence;
  if (base.strides[0] == 0 && base.shape[0] > 0) {
    return fix(buffer, outer_->dense(base.indexed(0, 0)));
  }
  if (!base.indexed(0, 0).is_dense()) base = outer_->dense(base);
  memory_.set_home(buffer.buffer, {base, Clock::kTrip, base.strides[0] * size_of(base.dtype)});
}

void LoopPlanner::replay(const Carry& state, const Operand& checkpoints) {
  replayed_.push_back({.buffers = state, .initial = {}, .checkpoints = checkpoints});
}

void LoopPlanner::make_invariants(const std::vector<Task>& readers) {
  Marks needed(memory_.bytes().size());
  mark_touched(readers, needed);
  const Marks housed = memory_.housed();
  for (std::size_t buffer = 0; buffer < needed.size(); ++buffer) {
    needed[buffer] = needed[buffer] && !housed[buffer] && !trip_->varies[buffer];
  }
  const Marks kept = needed;
  const std::vector<Task> tasks =
      select_tasks(trip_->invariant, mark_sources(trip_->invariant, needed, housed));
  for (int32_t buffer = 0; buffer < std::ssize(trip_->constants); ++buffer) {
    if (!needed[buffer] || !trip_->constants[buffer].defined()) continue;
    const auto kind = trip_->is_weight[buffer] ? Buffer::Kind::kWeight : Buffer::Kind::kConstant;
    memory_.set_home(buffer, {outer_->constant(trip_->constants[buffer], kind)});
  }
  add_outside(fuse_sweeps(tasks, kept));
}

void LoopPlanner::add_outside(const std::vector<Task>& tasks) {
  for (Task task : tasks) {
    for (auto* operands : {&task.reads, &task.writes}) {
      for (Operand& x : *operands) {
        if (x && !memory_.has_home(x.buffer)) {
          fix(x, outer_->allocate_scratch(memory_.bytes()[x.buffer]));
        }
        x = memory_.outside(x);
      }
    }
    outer_->replay(std::move(task));
  }
}

void LoopPlanner::run_once(const std::vector<Task>& tasks) {
  make_invariants(tasks);
  add_outside(tasks);
}

void LoopPlanner::pack_weights(std::vector<Task>& tasks) {
  const Origin loop = outer_->origin;
  for (Task& task : tasks) {
    if (!multiplies_by_weights(task, trip_->varies)) continue;
    Task packed = task;
    packed.reads[1] = memory_.outside(task.reads[1]);
    if (schedule_.steps == 1 && !outer_->is_known(packed.reads[1])) continue;
    outer_->origin = task.origin;
    pack_ahead(*outer_, packed);
    if (packed.as<Task::Product>()->packed_by == nullptr) continue;
    task.work = packed.work;
    task.reads[1] = memory_.add_buffer({packed.reads[1]});
  }
  outer_->origin = loop;
}

void LoopPlanner::choose_chunk(const Phases& phases, const Marks& crossing, bool has_checkpoints) {
  int64_t trip_bytes = 0;
  for (std::size_t buffer = 0; buffer < crossing.size(); ++buffer) {
    if (crossing[buffer]) trip_bytes += memory_.bytes()[buffer];
  }
  int64_t largest = 1;
  int64_t least = 1;
  for (const auto* tasks : {&phases.before, &phases.after}) {
    for (const Task& task : *tasks) {
      if (!task.accumulates) largest = std::max(largest, bytes_of(task.writes[0]));
      if (task.as<Task::Product>() == nullptr || task.writes[0].rank() > 2) continue;
      const int64_t rows = task.reads[0].shape[task.accumulates ? 1 : 0];
      least = std::max(least, ceil_div(kFewestRows, rows));
    }
  }
  trip_bytes = std::max(trip_bytes, largest);
  int64_t chunk = std::clamp(kChunkBytes / trip_bytes, least, kLongestChunk);
  chunk =
      std::clamp<int64_t>(outer_->settings().limits.max_tensor_bytes / trip_bytes - 1, 1, chunk);
  if (has_checkpoints) chunk = kTripsPerCheckpoint;
  schedule_.chunk = std::clamp<int64_t>(schedule_.steps, 1, chunk);
}

void LoopPlanner::choose_groups(const std::vector<Task>& core, const std::vector<Task>& replay,
                                const std::vector<Carried>& carried) {
  std::vector<Task> tasks = core;
  tasks.insert(tasks.end(), replay.begin(), replay.end());
  Marks owned(memory_.bytes().size());
  Operand largest;
  int64_t bulky_bytes = 0;
  for (const auto* list : {&carried, &std::as_const(replayed_)}) {
    for (const Carried& value : *list) {
      const Operand& old = value.buffers.old;
      owned[old.buffer] = owned[value.buffers.next.buffer] = true;
      if (!largest || bytes_of(old) > bytes_of(largest)) largest = squeezed(old);
      if (trip_->bulky[old.buffer]) bulky_bytes = std::max(bulky_bytes, bytes_of(old));
    }
  }
  if (!largest || largest.rank() == 0 || largest.elements() == 0) return;
  const int64_t rows = largest.shape[0];
  double work = 0;
  int64_t weight_bytes = 0;
  for (const Task& task : tasks) {
    for (const Operand& write : task.writes) {
      if (write) owned[write.buffer] = true;
    }
    work += work_of(task);
    if (task.as<Task::Product>() != nullptr && task.writes[0].rank() == 2) {
      weight_bytes += bytes_of(task.reads[1]);
    }
  }
  int64_t workers = std::min<int64_t>(
      rows,
      useful_threads(outer_->settings().threads, work * static_cast<double>(schedule_.chunk)));
  // With few rows, the products' own threads do better on large weights.
  if (weight_bytes > kCachedWeightBytes && rows < 8 * int64_t{outer_->settings().threads})
    workers = 1;
  int64_t group = ceil_div(rows, workers);
  if (bulky_bytes > kGroupStateBytes && weight_bytes <= kGroupStateBytes) {
    group = std::clamp<int64_t>(rows * kGroupStateBytes / bulky_bytes, 1, group);
  }
  const auto is_blocks = [&](const Carried& value) {
    return value.buffers.old.elements() % rows == 0;
  };
  if (group == rows || !std::ranges::all_of(replayed_, is_blocks) ||
      !splits_into_rows(tasks, memory_.bytes(), owned, rows)) {
    return;
  }
  schedule_.rows = rows;
  schedule_.group = group;
  schedule_.workers = static_cast<int>(std::min(workers, ceil_div(rows, group)));
}

Operand LoopPlanner::house(const Carried& carried, bool is_stacked) {
  const auto& [old, next] = carried.buffers;
  const int64_t bytes = bytes_of(old);
  if (const Operand& history = carried.history) {
    outer_->copy(carried.initial, history.indexed(0, 0));
    stream(old, history);
    stream(next, history.sliced(0, 1, schedule_.steps));
    return history.indexed(0, schedule_.steps);
  }
  if (is_stacked) {
    const Operand current = outer_->allocate(old.dtype, old.shape);
    outer_->copy(carried.initial, current);
    const Operand stack = stack_of(*outer_, old, schedule_.chunk + 1);
    const int64_t first = schedule_.backwards ? 1 : 0;
    memory_.set_home(old.buffer, {stack.indexed(0, first), Clock::kTripInChunk, bytes});
    memory_.set_home(next.buffer, {stack.indexed(0, 1 - first), Clock::kTripInChunk, bytes});
    const Operand between = memory_.add_buffer({current});
    entries_.emplace_back(between, old);
    exits_.emplace_back(next, between);
    return current;
  }
  const Operand pair = stack_of(*outer_, old, 2);
  outer_->copy(carried.initial, pair.indexed(0, 0));
  memory_.set_home(old.buffer, {pair, Clock::kEvenOdd, bytes});
  memory_.set_home(next.buffer, {pair, Clock::kOddEven, bytes});
  if (const Operand& checkpoints = carried.checkpoints) {
    entries_.emplace_back(old,
                          memory_.add_buffer({checkpoints.indexed(0, 0), Clock::kChunk, bytes}));
  }
  return pair.indexed(0, schedule_.steps % 2);
}

// Gives the tasks that start the replay of a chunk.
std::vector<Task> LoopPlanner::house_replayed() {
  std::vector<Task> restore;
  for (const Carried& state : replayed_) {
    const auto& [old, next] = state.buffers;
    const int64_t bytes = bytes_of(old) / schedule_.rows * schedule_.group;
    if (bytes == 0) continue;
    const int64_t each = round_up(bytes * (schedule_.chunk + 1), kCacheLineBytes);
    const Operand stack = outer_->allocate_scratch(each * schedule_.workers);
    memory_.set_home(old.buffer, {stack, Clock::kTripInChunk, bytes, each});
    memory_.set_home(next.buffer, {stack.sliced(0, bytes, 1), Clock::kTripInChunk, bytes, each});
    const Operand saved =
        memory_.add_buffer({state.checkpoints.indexed(0, 0), Clock::kChunk, bytes_of(old)});
    restore.push_back({Task::Copy{},
                       {outer_->reshape(saved, {old.elements()})},
                       {outer_->reshape(old, {old.elements()})}});
  }
  return restore;
}

void LoopPlanner::compile(const Phases& phases, const std::vector<Task>& restore,
                          const std::vector<Task>& replay) {
  const int64_t counts[] = {schedule_.chunk, schedule_.steps % schedule_.chunk};
  const int64_t groups[] = {schedule_.group, schedule_.rows % schedule_.group};
  for (int kind = 0; kind < 2; ++kind) {
    if (const int64_t count = counts[kind]; count > 0) {
      const int64_t first = schedule_.backwards ? count - 1 : 0;
      std::vector<LoopMemory::EdgeCopy> entries;
      std::vector<LoopMemory::EdgeCopy> exits;
      for (const auto& [from, to] : entries_) entries.push_back({from, first, to, first});
      for (const auto& [from, to] : exits_) exits.push_back({from, count - 1 - first, to, 0});
      schedule_.before[kind] = memory_.compile_chunk(count, entries, phases.before, {});
      schedule_.after[kind] = memory_.compile_chunk(count, {}, phases.after, exits);
    }
    if (const int64_t group = groups[kind]; group > 0) {
      const auto compile_trip = [&](const std::vector<Task>& tasks) {
        return memory_.compile_trip(tasks, group, schedule_.rows, schedule_.workers == 1);
      };
      schedule_.restore[kind] = compile_trip(restore);
      schedule_.replay[kind] = compile_trip(replay);
      schedule_.core[kind] = compile_trip(phases.core);
    }
  }
}

std::vector<Operand> LoopPlanner::run(const std::vector<Task>& tasks,
                                      const std::vector<Carried>& carried) {
  std::vector<Operand> last;
  if (schedule_.steps == 0) {
    for (const Carried& value : carried) last.push_back(value.initial);
    return last;
  }
  std::vector<Task> replay = replayed_.empty() ? std::vector<Task>{} : trip_->replay;
  make_invariants(tasks);
  make_invariants(replay);
  const std::size_t buffers = trip_->bytes.size();
  bool has_checkpoints = !replayed_.empty();
  std::vector<Carry> states;
  for (const Carried& value : carried) {
    states.push_back(value.buffers);
    has_checkpoints = has_checkpoints || value.checkpoints;
  }
  TaskList list{tasks, trip_->bytes};
  const Marks lifted = schedule_.steps < kFewestLiftedTrips
                           ? Marks(states.size())
                           : lift_states(list, states, trip_->bulky, schedule_.backwards);
  Marks olds(buffers);
  Marks nexts(buffers);
  std::vector<Carried> stepped;
  for (std::size_t index = 0; index < states.size(); ++index) {
    if (lifted[index]) continue;
    olds[states[index].old.buffer] = nexts[states[index].next.buffer] = true;
    stepped.push_back(carried[index]);
  }
  Phases phases = split_phases(list, olds, nexts, trip_->bulky);

  Marks before(buffers);
  Marks core(buffers);
  Marks after(buffers);
  mark_touched(phases.before, before);
  mark_touched(phases.core, core);
  mark_touched(phases.after, after);
  Marks crossing(buffers);
  for (int32_t buffer = 0; buffer < std::ssize(crossing); ++buffer) {
    crossing[buffer] =
        trip_->varies[buffer] && !memory_.has_home(buffer) &&
        (after[buffer] ? before[buffer] || core[buffer] : before[buffer] && core[buffer]);
  }
  choose_chunk(phases, crossing, has_checkpoints);
  for (const Carried& value : carried) {
    const auto& [old, next] = value.buffers;
    last.push_back(house(value, !olds[old.buffer] || after[old.buffer] || after[next.buffer]));
  }
  for (int32_t buffer = 0; buffer < std::ssize(crossing); ++buffer) {
    if (!crossing[buffer] || memory_.has_home(buffer)) continue;
    const int64_t bytes = trip_->bytes[buffer];
    memory_.set_home(
        buffer, {outer_->allocate_scratch(bytes * schedule_.chunk), Clock::kTripInChunk, bytes});
  }

  for (auto* part : {&phases.before, &replay, &phases.core, &phases.after}) pack_weights(*part);
  for (Task& task : phases.core) add_in_place(task);
  Marks kept = memory_.housed();
  for (const Carried& state : replayed_) kept[state.buffers.next.buffer] = true;
  for (auto* part : {&phases.before, &replay, &phases.core, &phases.after}) {
    *part = fuse_sweeps(order_by_stage(std::move(*part), kept.size()), kept);
  }
  choose_groups(phases.core, replay, stepped);
  compile(phases, house_replayed(), replay);
  memory_.add_step(schedule_);
  return last;
}

}  // namespace recurra
