#pragma once

#include "ops/stream_context.h"

namespace recurra {

/// Emits the node's form for a chunk, and sets the timings of its outputs. An op that works along
/// time has its own rule; the rules here serve all others.
void stream_node(StreamContext& ctx, const Node& node);

}  // namespace recurra
