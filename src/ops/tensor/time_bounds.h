#pragma once

// For ops that take frames by their place in time.

#include "ops/stream_context.h"

namespace recurra {

/// One bound of a slice, or an index, along time.
struct TimeBound {
  /// From the first frame, or if `from_end`, back from past the last.
  int64_t offset = 0;
  bool from_end = false;
};

TimeBound constant_bound(int64_t value);
/// Element `index` of an input, which may be computed from the sequence's length.
TimeBound read_bound(StreamContext& ctx, const Node& node, int input, int index);

/// Streams a node that takes the first frame, by keeping what it gives for the first chunk.
void emit_first(StreamContext& ctx, const Node& node);

/// Streams a node that takes the frames from `first` before the end to `last` before it.
void emit_latest(StreamContext& ctx, const Node& node, int64_t first, int64_t last);

}  // namespace recurra
