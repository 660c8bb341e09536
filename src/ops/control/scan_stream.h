#pragma once

#include "ops/control/iteration.h"
#include "ops/stream_context.h"

namespace recurra {

/// Op::follow_axis and Op::stream for a Scan.
int follow_scan_axis(const AxisQuery& query, const LoopForm& form);
bool stream_scan(StreamContext& ctx, const Node& node, const LoopForm& form);

}  // namespace recurra
