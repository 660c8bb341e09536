#include "training/bands/band_phases.h"

#include <algorithm>
#include <map>
#include <utility>

#include "passes/tasks/fuse_sweeps.h"

namespace recurra {
namespace {

constexpr int kMostPhases = 64;

/// The last phase that reads a buffer, or writes it.
struct LastAccess {
  static constexpr int kSeveralBands = -2;
  int phase = 0;
  int band = PlanBuilder::kWhole;

  int first_phase_after(int other) const { return other == band ? phase : phase + 1; }
  void add(int other_phase, int other) {
    if (other_phase == phase && other != band) band = kSeveralBands;
    if (other_phase > phase) *this = {other_phase, other};
  }
};

/// Whole tasks get even phases. A band's tasks keep their order, and whole ones pass no more than
/// one phase of them, so that little is kept in memory for longer than it would be.
class PhaseFinder {
 public:
  explicit PhaseFinder(std::size_t buffers) : reads_(buffers), writes_(buffers) {}

  int add(const Task& task, int band) {
    const bool is_whole = band == PlanBuilder::kWhole;
    if (band >= std::ssize(of_bands_)) of_bands_.resize(band + 1, 1);
    int phase = is_whole ? of_bands_[0] - 1 : of_bands_[band];
    for (const Operand& x : task.reads) {
      if (x) phase = std::max(phase, writes_[x.buffer].first_phase_after(band));
    }
    for (const Operand& x : task.writes) {
      if (!x) continue;
      phase = std::max({phase, reads_[x.buffer].first_phase_after(band), writes_[x.buffer].phase});
    }
    if ((phase % 2 == 0) != is_whole) ++phase;
    if (!is_whole) of_bands_[band] = phase;
    for (const Operand& x : task.reads) {
      if (x) reads_[x.buffer].add(phase, band);
    }
    for (const Operand& x : task.writes) {
      if (x) writes_[x.buffer].add(phase, band);
    }
    return phase;
  }

 private:
  std::vector<LastAccess> reads_;
  std::vector<LastAccess> writes_;
  std::vector<int> of_bands_ = {1};
};

}  // namespace

bool add_in_phases(PlanBuilder& builder, BandTasks all, Operands results) {
  Marks kept(builder.buffer_count());
  for (const Operand& result : results) {
    if (result) kept[result.buffer] = true;
  }
  Marks needed = kept;
  const Marks live = mark_sources(all.tasks, needed);

  PhaseFinder finder(kept.size());
  std::map<std::pair<int, int>, std::vector<Task>> groups;
  std::vector<const void*> first_groups(kept.size());
  for (std::size_t index = 0; index < all.tasks.size(); ++index) {
    if (!live[index]) continue;
    const int phase = finder.add(all.tasks[index], all.bands[index]);
    if (phase >= kMostPhases) return false;
    std::vector<Task>& group = groups[{phase, all.bands[index]}];
    for_each_operand(group.emplace_back(std::move(all.tasks[index])), [&](const Operand& x) {
      if (first_groups[x.buffer] == nullptr) first_groups[x.buffer] = &group;
      if (first_groups[x.buffer] != &group) kept[x.buffer] = true;
    });
  }
  for (auto& [place, tasks] : groups) {
    builder.enter(place.first, place.second);
    for (Task& task : fuse_sweeps(std::move(tasks), kept)) builder.replay(std::move(task));
  }
  return true;
}

}  // namespace recurra
