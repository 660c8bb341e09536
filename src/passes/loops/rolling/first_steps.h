#pragma once

// A trace's first steps differ from the others where an exporter has folded the first state into
// them, or where the program asks whether it has one yet.

#include <functional>
#include <map>

#include "passes/loops/forms/scan_parts.h"
#include "passes/loops/rolling/step_pattern.h"

namespace recurra::forms {

/// Makes a step regular, if it is what the pattern gives when the states that it lacks are zeros.
/// `steady` is a later, regular step.
bool explain_by_zeros(Editor& editor, Examples& examples, const StepPattern& pattern,
                      MatchedStep& step, const MatchedStep& steady);

/// Lets a Scan's body take irregular steps too. It carries a flag for each element of an irregular
/// column, so that the rows of a stream can start at different times.
class FirstSteps {
 public:
  /// The frame that the body has in place of a read, in a step; kNoValue if it has none.
  using FrameFor = std::function<ValueId(ValueId value, int64_t step)>;

  /// The last of `steps` is the first regular one.
  FirstSteps(Editor& editor, const StepPattern& pattern, std::span<const MatchedStep> steps);

  /// Whether the columns have the regular step's types, or broadcast to them without effect.
  bool fit(Examples& examples);
  /// What a carried column starts as.
  ValueId initial(int column);
  /// Takes a column as the pattern makes it, and gives it as all steps do. Columns come in an order
  /// in which they can be computed, the carried ones first.
  ValueId complete(int column, ValueId regular, ScanParts& parts, const FrameFor& frame_for);

 private:
  ValueId copy_into_body(ValueId value, std::size_t step, const FrameFor& frame_for);
  ValueId spread(ValueId value, int column);

  Editor* editor_;
  const StepPattern* pattern_;
  std::span<const MatchedStep> steps_;
  std::vector<TensorType> types_;
  /// The steps' values that have fewer elements than their columns.
  Values spread_out_;
  /// For each step: its values that the body has, and what they are there.
  std::vector<std::map<ValueId, ValueId>> in_body_;
};

}  // namespace recurra::forms
