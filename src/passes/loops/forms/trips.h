#pragma once

#include <optional>
#include <vector>

#include "passes/loops/forms/open_loop.h"

namespace recurra::forms {

/// How many trips a Loop makes.
struct Trips {
  /// An int64 of rank 0, and not negative.
  ValueId value = kNoValue;
  /// Counts that the trips exceed only if the count is below 1.
  std::vector<Count> bounds;
  /// The number, or less where there are none, if that is a count.
  std::optional<Count> count;
  /// Constants decide it.
  bool is_fixed = false;
};

/// Nothing unless the number is known before `node`, which `loop` was opened from, starts.
std::optional<Trips> count_trips(const OpenLoop& loop, const Node& node);

}  // namespace recurra::forms
