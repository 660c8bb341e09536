#pragma once

#include <initializer_list>
#include <string_view>

#include "ir/graph.h"
#include "ops/cells/onnx_cells.h"
#include "ops/table.h"

namespace recurra {

/// Whether the node is the forward form of one of these ops of ONNX's. It is for matching
/// patterns: to learn what a node does, ask its op.
bool is_any_of(const Node& node, std::initializer_list<std::string_view> types);

/// Whether the op runs a sequence of steps, as a cell or a subgraph does.
bool is_recurrence_or_control(const Node& node);
/// Whether the op needs neither arithmetic nor, as a rule, memory.
bool is_free(const Node& node);

/// Whether the node's op is known, and gives equal outputs for equal inputs wherever it stands.
bool is_repeatable(const Node& node);

/// The index of the first gradient node; the number of nodes if there is none.
int backward_begin(const Graph& graph);

}  // namespace recurra
