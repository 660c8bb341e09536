#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "ir/graph.h"

namespace recurra {

struct Probe;

/// Which frames of its one timed input a node reads, for a stream with a delay. Output frame `o`
/// reads those `i` for which `o * down - back <= i * up <= o * down + ahead`.
///
/// The stream runs the node on a window of the input that starts at a multiple of `down`, and
/// keeps the frames that neither end of the window has falsified. An end that is the sequence's own
/// falsifies none, so the node's padding needs no other rule.
struct Reach {
  int64_t up = 1;
  int64_t down = 1;
  int64_t back = 0;
  int64_t ahead = 0;
  /// How many frames must have come before it gives any, and how many of the last it must be given.
  int64_t fewest_first = 0;
  int64_t fewest_last = 0;
  /// It may give frames past the true end, which follows from the sequence's length.
  bool is_capped = false;
  /// The same node without padding in time, for `up` = 1. It gives just the frames that lie whole
  /// within its input, and so saves the work on those that would be dropped.
  std::optional<Node> unpadded = {};
  /// If set, what was assumed of the start is true only for the lengths that pass this.
  std::function<bool(const Probe&)> holds_for = {};

  /// How many output frames are final once this many have come.
  int64_t final_frames(int64_t given) const;
  /// The first input that an output frame reads. It is negative within the padding.
  int64_t first_read(int64_t frame) const;
  /// Where the window starts that gives the frames from `done` on, once `given` have come.
  int64_t window_start(int64_t done, int64_t given) const;
  /// Where it ends, if it gives those before `count` and the sequence goes on.
  int64_t window_end(int64_t start, int64_t count) const;
};

}  // namespace recurra
