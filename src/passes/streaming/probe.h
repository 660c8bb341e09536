#pragma once

#include <functional>
#include <span>
#include <vector>

#include "ir/graph.h"
#include "passes/simplify.h"

namespace recurra {

/// What the streaming pass needs of the runtime.
struct GraphOracle {
  /// The type of every value, for inputs of these types; for zeros, where that depends on data.
  std::function<std::vector<TensorType>(const Graph&, std::span<const TensorType>)> infer_types;
  Evaluator evaluate;
};

/// A graph as it would be at one sequence length.
struct Probe {
  /// The length, in the units that all probes of the graph share.
  int64_t units = 1;
  std::vector<TensorType> types;
  /// Defined for the values that follow from constants and shapes alone.
  std::vector<Tensor> values;
};

/// Throws what a call with such inputs would.
Probe make_probe(const Graph& graph, std::span<const TensorType> inputs, int64_t units,
                 const GraphOracle& oracle);

}  // namespace recurra
