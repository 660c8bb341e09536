#pragma once

#include "ir/graph.h"

namespace recurra {

/// Whether the node is a BatchNormalization that uses its batch's statistics.
bool gathers_statistics(const Node& node);
/// Such a node reads its running mean here and its running variance next. Outputs 1 and 2 update
/// them.
inline constexpr int kRunningMeanInput = 3;

}  // namespace recurra
