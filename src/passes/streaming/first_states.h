#pragma once

#include "passes/streaming/probe.h"

namespace recurra {

/// A loop's first state may be smaller than its later ones, and a stream then starts from it
/// broadcast. Throws if the loop can tell the difference, as one that sums over the state can.
void check_first_states(const StreamContext& ctx, const GraphOracle& oracle);

}  // namespace recurra
