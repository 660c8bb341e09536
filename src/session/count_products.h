#pragma once

#include <optional>
#include <span>
#include <vector>

#include "ir/graph.h"
#include "ops/plan_context.h"

namespace recurra {

/// A matrix product or a convolution that a call must compute, however it is implemented.
struct ProductWork {
  double multiply_adds = 0;
  double weight_bytes = 0;
  /// How often the weights must be read: for a cell's recurrence, once per time step.
  int64_t passes = 1;
};

/// The products of the graph's cells, MatMul, Gemm and convolutions, for these inputs. Nothing if
/// their number or size depends on float data, or if one lies in a subgraph that does not fold.
std::optional<std::vector<ProductWork>> count_products(Graph graph, std::span<const Tensor> inputs,
                                                       const Settings& settings);

}  // namespace recurra
