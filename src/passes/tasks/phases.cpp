#include "passes/tasks/phases.h"

#include <algorithm>

namespace recurra {
namespace {

// A sweep over this much spends its time on the elements rather than on starting, and gains more
// from joining its neighbours in the core than from doing many trips at once.
constexpr int64_t kLongSweepBytes = 2048;
constexpr int64_t kBulkyBytes = 4096;
constexpr int64_t kBulkyFactor = 4;
constexpr int64_t kNarrowProduct = 8;

enum class Phase : std::uint8_t { kBefore, kCore, kAfter };

void gather_long_sweeps(const TaskList& trip, const Marks& carried, std::vector<Phase>& phases) {
  const Uses uses(trip.tasks, trip.bytes.size());
  const auto is_long = [&](int index) {
    const Task& task = trip.tasks[index];
    return (task.as<Task::Sweep>() != nullptr || task.as<Task::Copy>() != nullptr) &&
           bytes_of(task.writes[0]) >= kLongSweepBytes &&
           (task.accumulates || uses.writers[task.writes[0].buffer].size() == 1);
  };
  const int count = static_cast<int>(phases.size());
  for (int index = 0; index < count; ++index) {
    if (phases[index] != Phase::kAfter || !is_long(index)) continue;
    const auto is_ready = [&](const Operand& read) {
      return std::ranges::none_of(uses.writers[read.buffer],
                                  [&](int writer) { return phases[writer] == Phase::kAfter; });
    };
    if (std::ranges::all_of(trip.tasks[index].reads, is_ready)) phases[index] = Phase::kCore;
  }
  for (int index = count - 1; index >= 0; --index) {
    if (phases[index] != Phase::kBefore || !is_long(index)) continue;
    const Operand& write = trip.tasks[index].writes[0];
    const std::vector<int>& readers = uses.readers[write.buffer];
    const auto joins = [&](int reader) {
      const Task& task = trip.tasks[reader];
      return phases[reader] == Phase::kCore && task.as<Task::Sweep>() != nullptr &&
             task.writes[0].shape == write.shape;
    };
    if (!carried[write.buffer] && !readers.empty() && std::ranges::all_of(readers, joins)) {
      phases[index] = Phase::kCore;
    }
  }
}

/// What only the last phase reads is made there, and need not stay in the cache through the core.
void put_off_until_needed(const TaskList& trip, std::vector<Phase>& phases) {
  const Uses uses(trip.tasks, trip.bytes.size());
  for (int index = static_cast<int>(phases.size()) - 1; index >= 0; --index) {
    const auto is_later = [&](int other) {
      return other <= index || phases[other] == Phase::kAfter;
    };
    const auto can_wait = [&](const Operand& write) {
      return !write || (std::ranges::all_of(uses.readers[write.buffer], is_later) &&
                        std::ranges::all_of(uses.writers[write.buffer], is_later));
    };
    if (phases[index] == Phase::kBefore &&
        std::ranges::all_of(trip.tasks[index].writes, can_wait)) {
      phases[index] = Phase::kAfter;
    }
  }
}

}  // namespace

Phases split_phases(const TaskList& trip, const Marks& carried, const Marks& passed,
                    const Marks& bulky) {
  const std::vector<Task>& tasks = trip.tasks;
  Marks late(tasks.size());
  Marks fed = passed;
  for (std::size_t index = 0; index < tasks.size(); ++index) {
    late[index] = touches(tasks[index], bulky) || touches(tasks[index], passed);
  }
  Marks stateful = carried;
  mark_dependents(tasks, stateful, late);

  Marks pinned(tasks.size());
  for (std::size_t index = 0; index < tasks.size(); ++index) {
    pinned[index] = touches(tasks[index], bulky);
    if (!pinned[index]) continue;
    for_each_operand(tasks[index], [&](const Operand& x) {
      fed[x.buffer] =
          fed[x.buffer] || !tasks[index].accumulates || &x != tasks[index].writes.data();
    });
  }
  const Marks feeds = mark_sources(tasks, fed);

  std::vector<Phase> phases(tasks.size(), Phase::kBefore);
  for (std::size_t index = 0; index < tasks.size(); ++index) {
    if (late[index]) phases[index] = feeds[index] || pinned[index] ? Phase::kCore : Phase::kAfter;
  }
  gather_long_sweeps(trip, carried, phases);
  put_off_until_needed(trip, phases);
  Phases split;
  std::vector<Task>* const lists[] = {&split.before, &split.core, &split.after};
  for (std::size_t index = 0; index < tasks.size(); ++index) {
    lists[static_cast<int>(phases[index])]->push_back(tasks[index]);
  }
  return split;
}

bool multiplies_by_weights(const Task& task, const Marks& varies) {
  return task.as<Task::Product>() != nullptr && !task.accumulates && !varies[task.reads[1].buffer];
}

Marks find_bulky(const TaskList& trip, const Marks& varies, const Marks& ends) {
  int64_t widest = 0;
  for (std::size_t buffer = 0; buffer < ends.size(); ++buffer) {
    if (ends[buffer]) widest = std::max(widest, trip.bytes[buffer]);
  }
  for (const Task& task : trip.tasks) {
    if (!multiplies_by_weights(task, varies)) continue;
    const Operand& a = task.reads[0];
    const Operand& c = task.writes[0];
    if (std::min(a.shape.back(), c.shape.back()) < kNarrowProduct) continue;
    widest = std::max({widest, bytes_of(a), bytes_of(c)});
  }
  const Uses uses(trip.tasks, trip.bytes.size());
  Marks bulky(trip.bytes.size());
  for (std::size_t buffer = 0; buffer < bulky.size(); ++buffer) {
    bulky[buffer] = varies[buffer] && !uses.readers[buffer].empty() &&
                    trip.bytes[buffer] >= kBulkyBytes &&
                    trip.bytes[buffer] / kBulkyFactor >= widest;
  }
  for (bool changed = true; changed;) {
    changed = false;
    for (const Task& task : trip.tasks) {
      const auto is_bulky = [&](const Operand& x) { return x && bulky[x.buffer]; };
      if (std::ranges::none_of(task.writes, is_bulky)) continue;
      for (const Operand& write : task.writes) {
        if (write && !bulky[write.buffer]) bulky[write.buffer] = changed = true;
      }
    }
  }
  return bulky;
}

}  // namespace recurra
