#pragma once

#include <span>

#include "ir/graph.h"

namespace recurra {

/// Trades time for memory in a graph that has its gradients. The backward pass stops reading the
/// outputs of the nodes that make `marked`, so that they die early, and reads copies of those nodes
/// instead, each placed just before its first use. Values in `kept` stay alive as checkpoints.
/// Random ops are never repeated. Results are unchanged. `simplify` would undo this pass.
void recompute(Graph& graph, std::span<const ValueId> marked, std::span<const ValueId> kept = {});

/// The same with checkpoints of its own: n activations are cut into about sqrt(n) stretches, and
/// all but the last stretch are computed twice.
void recompute(Graph& graph);

}  // namespace recurra
