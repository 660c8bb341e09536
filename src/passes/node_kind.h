#pragma once

#include <cstdint>

#include "ir/graph.h"

namespace recurra {

/// What a node costs, roughly, for the passes that decide before any shape is known.
enum class NodeKind : std::uint8_t {
  /// Needs neither arithmetic nor, as a rule, memory.
  kView,
  kLight,
  /// A matrix product or a convolution.
  kProduct,
  /// A cell, or a node with a subgraph.
  kRecurrence,
};

/// A gradient node has the kind of its forward node.
NodeKind kind_of(const Node& node);

/// Whether the node's op is known, and gives equal outputs for equal inputs wherever it stands.
bool is_repeatable(const Node& node);

/// The index of the first gradient node; the number of nodes if there is none.
int backward_begin(const Graph& graph);

}  // namespace recurra
