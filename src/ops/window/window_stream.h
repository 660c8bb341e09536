#pragma once

// Streams the convolutions and pools that slide along time. The time axis of the node's input is
// a spatial one, and `window` is the node's for that input's shape in the first probe.

#include "ops/stream_context.h"
#include "ops/window/window.h"

namespace recurra {

/// What the padding of a window stands for.
enum class Padding : std::uint8_t {
  kZeros,
  /// Less than any number.
  kLowest,
  /// Nothing: an average leaves it out of its count.
  kUncounted,
};

/// Sets the timing of the first output, for any op that slides this window along its first input.
void set_window_frames(StreamContext& ctx, const Node& node, const WindowAxis& along);

void stream_window(StreamContext& ctx, const Node& node, const WindowAttributes& attributes,
                   const Window& window, Padding padding);
void stream_transposed_window(StreamContext& ctx, const Node& node, const Window& window);

}  // namespace recurra
