#pragma once

// The ways in which exporters write `x[:, t]` and `out[:, t] = h`.

#include <optional>

#include "passes/loops/forms/counting.h"

namespace recurra::forms {

struct FrameRead {
  ValueId data = kNoValue;
  int64_t axis = 0;
  Count position;
  /// The axis stays, with size 1.
  bool keeps_axis = false;
  /// A Slice gives nothing, rather than an error, for a position that the data lacks.
  bool clamps = false;
};
std::optional<FrameRead> match_frame_read(Counting& counting, const Node& node);

struct FrameWrite {
  ValueId buffer = kNoValue;
  int64_t axis = 0;
  Count position;
  /// It has a frame's elements in order, or else is broadcast to a frame.
  ValueId frame = kNoValue;
  /// The frame that it is broadcast to has the axis, with size 1.
  bool keeps_axis = false;
  /// Nothing is written at a position past the end.
  bool clamps = false;
  /// The node that writes, for messages.
  const Node* writer = nullptr;
};
/// `shape` is the buffer's, if that is certain. Constant indices are understood only with it.
std::optional<FrameWrite> match_frame_write(Counting& counting, const Node& node,
                                            const Shape* shape);

/// Writes the frames of `stack`, along its first axis, as `write` does one: from `start` on.
ValueId add_fill(Editor& editor, const FrameWrite& write, ValueId stack, ValueId start,
                 int64_t step);

/// How many of the last frames along `axis` hold all that the node reads of its first input, if it
/// counts from the end; otherwise 0.
int64_t count_last_frames(const Editor& editor, const Node& node, int64_t axis);

/// Whether the node is a Concat, of tensors or of lists.
bool is_join(const Node& node);

}  // namespace recurra::forms
