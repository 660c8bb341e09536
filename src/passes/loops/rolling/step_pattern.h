#pragma once

// One step of an unrolled loop, as a pattern for the others. A column is one of its values, and
// stands for that value in every step.

#include <optional>
#include <vector>

#include "passes/loops/rolling/traces.h"

namespace recurra::forms {

inline constexpr int kNoColumn = -1;

struct Column {
  enum class Kind : std::uint8_t {
    kComputed,  ///< By one of the step's nodes.
    kRead,      ///< A frame of a tensor.
    kListed,    ///< A constant of each step's own.
    kCarried,   ///< What another column was in the step before.
  };

  Kind kind = Kind::kComputed;
  /// In the step that the pattern is made from.
  ValueId value = kNoValue;
  /// kCarried: that other column.
  int source = kNoColumn;
  /// kRead: as it would be in step 0, and how far it moves on each step.
  FixedRead read = {};
  int64_t stride = 0;

  int64_t position_in(int64_t step) const { return read.position + stride * step; }
};

struct StepNode {
  const Node* node;
  /// Columns. An input without one is the same in every step.
  std::vector<int> inputs;
  std::vector<int> outputs;
};

struct StepPattern {
  std::vector<Column> columns;
  /// In an order in which they can run.
  std::vector<StepNode> nodes;
  /// The column of each trace.
  std::vector<int> roots;
};

/// One step of the graph, laid over the pattern.
struct MatchedStep {
  /// For each column. Omitted if the step has no use for it.
  Values values;
  /// The columns whose values are not made as the pattern says.
  std::vector<int> irregular;
};

/// What the steps are compared in.
struct StepSearch {
  const Editor& editor;
  const FixedReads& reads;
  std::vector<Trace> traces;
  bool ignores_seeds = false;

  int64_t steps() const { return std::ssize(traces[0].values); }
};

/// For each value, the first step whose traces depend on it, or -1.
std::vector<int> find_first_needs(const StepSearch& search);

/// The pattern of one step, if the step before looks the same.
std::optional<StepPattern> find_pattern(const StepSearch& search, std::span<const int> first_needs,
                                        int64_t step);
/// Starts from the traces, and from what the next step takes over, if that is given. Nothing if
/// those disagree. A step without irregular columns computes just what the pattern does.
std::optional<MatchedStep> match_step(const StepSearch& search, const StepPattern& pattern,
                                      int64_t step, const MatchedStep* next);

/// Adds a copy of the node that reads and makes these columns' values.
void add_step_node(Editor& editor, const StepNode& step_node, Values& columns);

}  // namespace recurra::forms
