#pragma once

#include "ir/graph.h"

namespace recurra {

/// Turns the values that a Loop carries unchanged into captures. TensorFlow's loops carry their
/// weights and their whole input; as captures those are not copied on every trip, and constants
/// among them are packed once. Keeps the graph differentiable.
void capture_loop_invariants(Graph& graph);

}  // namespace recurra
