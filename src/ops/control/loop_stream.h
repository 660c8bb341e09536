#pragma once

#include "ops/control/iteration.h"
#include "ops/stream_context.h"

namespace recurra {

/// Streams a Loop that takes one frame on each trip, as Keras's recurrent layers may be exported.
void stream_loop(StreamContext& ctx, const Node& node, const LoopForm& form);

/// Gives a Loop all its outputs. One that stacks nothing gets an output of one element a trip, so
/// that the probes count the trips.
void expose_loop_state(Graph& graph, Node& node, const LoopForm& form);

}  // namespace recurra
