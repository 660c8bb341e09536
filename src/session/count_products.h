#pragma once

#include <optional>
#include <span>
#include <vector>

#include "ir/graph.h"
#include "ops/description.h"
#include "ops/plan_context.h"

namespace recurra {

/// The products of the graph's products and recurrences, for these inputs. Nothing if
/// their number or size depends on float data, or if one lies in a subgraph that does not fold.
std::optional<std::vector<ProductWork>> count_products(Graph graph, std::span<const Tensor> inputs,
                                                       const Settings& settings);

}  // namespace recurra
