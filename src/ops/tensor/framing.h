#pragma once

#include "ops/stream_context.h"

namespace recurra {

/// For a stream with a delay, and a Gather along time whose indices cut the sequence into evenly
/// spaced windows, as `unfold` does. False for any other indices.
bool stream_framing(StreamContext& ctx, const Node& node);

}  // namespace recurra
