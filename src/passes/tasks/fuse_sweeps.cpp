#include "passes/tasks/fuse_sweeps.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "passes/tasks/join_sweeps.h"

namespace recurra {
namespace {

// Each write may cost one more instruction, which copies.
constexpr std::size_t kMostInstructions = math::TileLoop::kMaxSize;
// How many tasks a sweep may pass to join one that does not read it.
constexpr int kReach = 8;

// An integer sweep can throw, and must then name its own node.
bool is_fusable(const Task& task) {
  return task.as<Task::Sweep>() != nullptr && is_float(task.writes[0].dtype);
}

bool are_alike(const Task& a, const Task& b) {
  return is_fusable(a) && is_fusable(b) && a.writes[0].shape == b.writes[0].shape &&
         a.writes[0].dtype == b.writes[0].dtype;
}

/// Whether `later` can take each element from `earlier` as it is made.
bool reads_in_step(const Task& earlier, const Task& later) {
  return std::ranges::all_of(later.reads, [&](const Operand& read) {
    const auto is_shared = [&](const Operand& write) { return write.buffer == read.buffer; };
    const auto is_same = [&](const Operand& write) { return same_view(write, read); };
    return std::ranges::none_of(earlier.writes, is_shared) ||
           std::ranges::any_of(earlier.writes, is_same);
  });
}

std::size_t size_of_sweep(const Task& task) {
  return task.as<Task::Sweep>()->program.size() + task.writes.size();
}

void squeeze_sweeps(std::vector<Task>& tasks) {
  for (Task& task : tasks) {
    if (!is_fusable(task)) continue;
    for (Operand& read : task.reads) read = squeezed(read);
    for (Operand& write : task.writes) write = squeezed(write);
  }
}

bool is_placing(const Task& task) {
  const auto* copy = task.as<Task::Copy>();
  return copy != nullptr && copy->sharing == Task::Copy::Sharing::kAlways;
}

/// Has sweeps write their results where copies would place them. Gives the buffers whose writers
/// all keep to parts of their own.
Marks forward_copies(std::vector<Task>& tasks, std::size_t buffers) {
  const Uses uses(tasks, buffers);
  Marks tiled(buffers);
  for (std::size_t buffer = 0; buffer < buffers; ++buffer) {
    tiled[buffer] = std::ranges::all_of(uses.writers[buffer],
                                        [&](int writer) { return is_placing(tasks[writer]); });
  }
  for (Task& task : tasks) {
    if (!is_placing(task) || uses.writers[task.reads[0].buffer].size() != 1) continue;
    const Operand& from = task.reads[0];
    Task& maker = tasks[uses.writers[from.buffer][0]];
    if (!is_fusable(maker) || size_of_sweep(maker) >= kMostInstructions) continue;
    const Operand made = maker.writes[0];
    if (made.buffer != from.buffer || made.elements() != from.elements()) continue;
    const auto source = from.try_reshape(made.shape);
    const auto target = task.writes[0].try_reshape(made.shape);
    if (!source || !target || !same_view(*source, made)) continue;
    if (target->rank() > 0 && target->strides.back() != 1) continue;
    std::vector<int>& results = std::get<Task::Sweep>(maker.work).results;
    results.push_back(results[0]);
    maker.writes.push_back(*target);
    task.writes.clear();
  }
  std::erase_if(tasks, [](const Task& task) { return task.writes.empty(); });
  return tiled;
}

/// Tasks that become one, from the last to the first.
struct Group {
  std::vector<const Task*> members;
  std::size_t size = 0;
};

/// Takes the tasks from the last to the first, so groups with higher numbers run earlier.
class Grouping {
 public:
  explicit Grouping(Marks tiled)
      : tiled_(std::move(tiled)), reader_(tiled_.size(), -1), writer_(tiled_.size(), -1) {}

  void add(const Task& task) {
    const int index = choose(task);
    if (index == std::ssize(groups_)) groups_.emplace_back();
    groups_[index].members.push_back(&task);
    if (is_fusable(task)) groups_[index].size += size_of_sweep(task);
    for (const Operand& read : task.reads) {
      if (read) reader_[read.buffer] = std::max(reader_[read.buffer], index);
    }
    for (const Operand& write : task.writes) {
      if (write) writer_[write.buffer] = std::max(writer_[write.buffer], index);
    }
  }

  std::vector<Group> take() {
    std::ranges::reverse(groups_);
    for (Group& group : groups_) std::ranges::reverse(group.members);
    return std::move(groups_);
  }

 private:
  int choose(const Task& task) const {
    const int fresh = static_cast<int>(groups_.size());
    if (!is_fusable(task)) return fresh;
    int first_reader = -1;
    int barrier = -1;
    for (const Operand& read : task.reads) barrier = std::max(barrier, writer_[read.buffer]);
    for (const Operand& write : task.writes) {
      first_reader = std::max(first_reader, reader_[write.buffer]);
      if (!tiled_[write.buffer]) barrier = std::max(barrier, writer_[write.buffer]);
    }
    if (first_reader > barrier && fits(task, groups_[first_reader])) return first_reader;
    const int last = std::max({first_reader, barrier, fresh - 1 - kReach});
    for (int index = fresh - 1; index > last; --index) {
      if (fits(task, groups_[index])) return index;
    }
    return fresh;
  }

  static bool fits(const Task& task, const Group& group) {
    return are_alike(task, *group.members[0]) &&
           group.size + size_of_sweep(task) <= kMostInstructions &&
           std::ranges::all_of(group.members,
                               [&](const Task* later) { return reads_in_step(task, *later); });
  }

  Marks tiled_;
  /// For each buffer, the earliest group so far that reads it, and that writes it.
  std::vector<int> reader_;
  std::vector<int> writer_;
  std::vector<Group> groups_;
};

}  // namespace

std::vector<Task> fuse_sweeps(std::vector<Task> tasks, const Marks& kept) {
  Marks needed = kept;
  const Marks live = mark_sources(tasks, needed);
  for (std::size_t index = 0; index < tasks.size(); ++index) {
    if (!live[index]) tasks[index].writes.clear();
  }
  std::erase_if(tasks, [](const Task& task) { return task.writes.empty(); });
  squeeze_sweeps(tasks);
  Grouping grouping(forward_copies(tasks, kept.size()));
  for (auto task = tasks.rbegin(); task != tasks.rend(); ++task) grouping.add(*task);
  const std::vector<Group> groups = grouping.take();

  const Uses uses(tasks, kept.size());
  std::vector<const Group*> group_of(tasks.size());
  for (const Group& group : groups) {
    for (const Task* member : group.members) group_of[member - tasks.data()] = &group;
  }
  std::vector<Task> fused;
  fused.reserve(groups.size());
  for (const Group& group : groups) {
    if (!is_fusable(*group.members[0])) {
      fused.push_back(std::move(tasks[group.members[0] - tasks.data()]));
      continue;
    }
    fused.push_back(join_sweeps(group.members, [&](const Operand& write) {
      const auto is_outside = [&](int task) { return group_of[task] != &group; };
      return kept[write.buffer] || uses.writers[write.buffer].size() > 1 ||
             std::ranges::any_of(uses.readers[write.buffer], is_outside);
    }));
  }
  return fused;
}

std::vector<Task> order_by_stage(std::vector<Task> tasks, std::size_t buffers) {
  squeeze_sweeps(tasks);
  const Uses uses(tasks, buffers);
  std::vector<int> stages(tasks.size());
  for (int index = 0; index < std::ssize(tasks); ++index) {
    const Task& task = tasks[index];
    for_each_operand(task, [&](const Operand& operand) {
      for (const int writer : uses.writers[operand.buffer]) {
        if (writer >= index) break;
        const Task& earlier = tasks[writer];
        const bool joins =
            is_placing(task) || (are_alike(earlier, task) && reads_in_step(earlier, task));
        stages[index] = std::max(stages[index], stages[writer] + (joins ? 0 : 1));
      }
    });
  }
  std::vector<int> order(tasks.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int index) { return stages[index]; });
  std::vector<Task> ordered;
  ordered.reserve(tasks.size());
  for (const int index : order) ordered.push_back(std::move(tasks[index]));
  return ordered;
}

}  // namespace recurra
