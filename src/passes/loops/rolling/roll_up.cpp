#include <algorithm>
#include <set>

#include "base/interrupt.h"
#include "passes/loops/forms/forms.h"
#include "passes/loops/rolling/rolled_loop.h"
#include "passes/loops/rolling/written_buffers.h"

namespace recurra::forms {
namespace {

// Each attempt walks the graph. These keep the pass linear.
constexpr int kMostLoops = 256;
constexpr int kMostMisses = 24;
constexpr std::size_t kMostJointTraces = 8;

class Roller {
 public:
  Roller(Editor& editor, Examples& examples, const Rolling& options)
      : editor_(&editor), examples_(&examples), options_(&options) {}

  /// Rolls one loop. Those that stack their results come first, as that shows where a step ends.
  bool roll_next() {
    nodes_ = editor_->ancestors(editor_->graph().outputs, [](ValueId) { return false; });
    const FixedReads reads(*editor_, nodes_);
    return roll_joined(reads) || roll_readers(reads);
  }

 private:
  bool roll_joined(const FixedReads& reads) {
    const std::vector<Trace> traces = find_joined_traces(*editor_, nodes_);
    for (auto trace = traces.begin(); trace != traces.end() && join_misses_ < kMostMisses;
         ++trace) {
      if (!tried_joins_.insert(trace->join->outputs[0]).second) continue;
      StepSearch search{*editor_, reads, {*trace}, options_->ignores_seeds};
      const std::vector<int> needs = find_first_needs(search);
      for (const Trace& other : std::span(trace + 1, traces.end())) {
        if (other.values.size() != trace->values.size() || search.traces.size() == kMostJointTraces)
          break;
        if (shares_steps(other, needs)) search.traces.push_back(other);
      }
      if (search.traces.size() > 1 && roll(search, find_first_needs(search))) return true;
      search.traces.resize(1);
      if (roll(search, needs)) return true;
      ++join_misses_;
    }
    return false;
  }

  // Whether the trace's middle step builds on that of another, and on no later one.
  bool shares_steps(const Trace& trace, std::span<const int> needs) const {
    constexpr int kMostOwnValues = 4096;
    const int step = static_cast<int>(trace.values.size() - 1) / 2;
    int own = 0;
    int latest = -1;
    editor_->ancestors(Values{trace.values[step]}, [&](ValueId value) {
      latest = std::max(latest, needs[value]);
      return needs[value] >= 0 || ++own > kMostOwnValues;
    });
    return latest == step && own <= kMostOwnValues;
  }

  bool roll_readers(const FixedReads& reads) {
    for (Values& frames : find_read_runs(*editor_, nodes_, reads)) {
      if (read_misses_ >= kMostMisses) break;
      if (tried_reads_.contains(frames[1])) continue;
      const ValueId key = frames[1];
      for (int direction = 0; direction < 2; ++direction, std::ranges::reverse(frames)) {
        const StepSearch search{
            *editor_, reads, {trace_readers(*editor_, nodes_, frames)}, options_->ignores_seeds};
        if (search.steps() == 0 || !roll(search, find_first_needs(search))) continue;
        // What joined the results of two loops may be one itself now.
        tried_joins_.clear();
        return true;
      }
      tried_reads_.insert(key);
      ++read_misses_;
    }
    return false;
  }

  bool roll(const StepSearch& search, std::span<const int> needs) {
    check_interrupt();
    const int64_t steps = search.steps();
    examples_->suggest_size(steps);
    // A late step has the most steps behind it to reach back to, but the last ones may differ.
    Ints models{steps - 2, steps / 2, steps - 1};
    models.erase(std::unique(models.begin(), models.end()), models.end());
    return std::ranges::any_of(models, [&](int64_t step) {
      const std::optional<StepPattern> pattern = find_pattern(search, needs, step);
      return pattern && roll_pattern(*editor_, *examples_, *options_, search, *pattern, step);
    });
  }

  Editor* editor_;
  Examples* examples_;
  const Rolling* options_;
  /// Those that the outputs need.
  std::vector<int> nodes_;
  std::set<ValueId> tried_joins_;
  std::set<ValueId> tried_reads_;
  int join_misses_ = 0;
  int read_misses_ = 0;
};

}  // namespace

bool roll_up_steps(Graph& graph, Examples& examples, const Rolling& options) {
  Editor writes(graph);
  const bool has_buffers = stack_buffer_writes(writes, examples);
  writes.finish();
  if (has_buffers) simplify(graph, examples.oracle().evaluate);

  Editor editor(graph);
  Roller roller(editor, examples, options);
  int loops = 0;
  while (loops < kMostLoops && roller.roll_next()) ++loops;
  editor.finish();
  return has_buffers || loops > 0;
}

}  // namespace recurra::forms
