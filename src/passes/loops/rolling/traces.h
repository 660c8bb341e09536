#pragma once

// Where the steps of an unrolled loop may end. These are guesses, which a pattern then proves.

#include <vector>

#include "passes/loops/rolling/fixed_reads.h"

namespace recurra::forms {

/// One value of each step, in the order of the steps. Early ones may be omitted.
struct Trace {
  Values values;
  /// The Concat that joins them, if there is one.
  const Node* join = nullptr;
  /// It lists the last step first.
  bool is_reversed = false;
};

inline constexpr int64_t kFewestSteps = 3;

/// The parts of each Concat among the nodes that may come from a loop, the longest first.
std::vector<Trace> find_joined_traces(const Editor& editor, std::span<const int> nodes);

/// Each run of neighbouring frames that the nodes read from one tensor, the longest first.
std::vector<Values> find_read_runs(const Editor& editor, std::span<const int> nodes,
                                   const FixedReads& reads);
/// What a recurrence that takes these frames in turn makes last in each step. Empty if nothing.
Trace trace_readers(const Editor& editor, std::span<const int> nodes, const Values& frames);

}  // namespace recurra::forms
