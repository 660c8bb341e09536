#pragma once

#include <functional>
#include <span>
#include <vector>

#include "ir/graph.h"
#include "ops/stream_context.h"
#include "passes/simplify.h"

namespace recurra {

/// What the streaming pass needs of the runtime.
struct GraphOracle {
  /// The type of every value, for inputs of these types; for zeros, where that depends on data.
  std::function<std::vector<TensorType>(const Graph&, std::span<const TensorType>)> infer_types;
  Evaluator evaluate;
};

/// Throws what a call with such inputs would.
Probe make_probe(const Graph& graph, std::span<const TensorType> inputs, int64_t units,
                 const GraphOracle& oracle);

}  // namespace recurra
