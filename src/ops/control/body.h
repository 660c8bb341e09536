#pragma once

#include <string_view>

#include "ops/op.h"

namespace recurra {

/// A subgraph of a control-flow node.
struct Body {
  /// Reads the attribute `name`, and on a gradient node `name`_gradient too.
  Body(AttributeReader& attributes, std::string_view name);

  int inputs() const { return static_cast<int>(graph->inputs.size()); }
  int outputs() const { return static_cast<int>(graph->outputs.size()); }

  Subgraph graph;
  /// Takes the inputs of `graph`, then the gradients of its outputs, and gives those of its inputs.
  Subgraph gradient;
  /// How many of the last inputs, of the graph and of the node, come from outer scopes.
  int captures;
};

/// Input `index` with rank 0. Throws unless it is one boolean.
Operand condition_view(PlanContext& ctx, int index);

}  // namespace recurra
