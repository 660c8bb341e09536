#pragma once

#include <utility>
#include <vector>

#include "passes/loops/forms/frame_access.h"
#include "passes/loops/forms/scan_parts.h"

namespace recurra::forms {

/// A Loop while it is being rewritten.
struct OpenLoop {
  Editor& editor() const { return counting.editor(); }
  /// The parts' results, then the condition.
  Values roots() const;
  /// Within what the roots need.
  Varying varying() const { return find_varying(editor(), parts, roots(), {trip}); }
  /// Whether a count is its value on the first trip, plus the trip's number times a constant.
  bool moves_steadily(const Count& count) const;
  /// Adds an output, and gives the sequence.
  ValueId stack(ValueId frame, int64_t axis = 0, bool reversed = false);
  /// Adds a state, and gives its value at the start of a trip. The caller sets its `next`.
  ValueId add_state(ValueId initial, std::string_view role);

  Counting& counting;
  ScanParts parts;
  /// The start of its states' names.
  std::string name = {};
  /// In the body: the trip's number, as an int64 of rank 0.
  ValueId trip = kNoValue;
  /// In the body: whether another trip follows. Omitted once the trips are counted.
  ValueId condition = kNoValue;
  /// Values that the Loop made, and what makes them now.
  std::vector<std::pair<ValueId, ValueId>> results = {};
  /// Frames that stack only if they have one shape on all trips.
  Values unsure_frames = {};
};

/// Replaces the states that are filled or grow on each trip with stacked outputs. False if one
/// that grows has to stay.
bool stack_collected_states(OpenLoop& loop);

}  // namespace recurra::forms
