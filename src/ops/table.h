#pragma once

#include <memory>
#include <span>
#include <string_view>

#include "ops/op.h"

namespace recurra {

/// Every op, sorted by type. No type is in both domains.
std::span<const OpDef> op_table();

/// Null if the engine lacks the op.
const OpDef* find_op(std::string_view type);
const OpDef* find_op(const Node& node);

// What the node's row says. A gradient node has its forward node's row, and an op that the engine
// lacks is of the kind kOther, with data for its inputs.
OpKind kind_of(const Node& node);
const InputRoles& roles_of(const Node& node);
/// Whether the input is there, and its elements have an effect, rather than its type alone.
bool reads_elements(const Node& node, int input);
/// Whether the elements of such an input reach the output with their values.
bool is_source(InputRole role);

/// Throws, without naming the node, if the op is missing, or its attributes or arity are wrong.
std::unique_ptr<Op> make_op(const Node& node);

}  // namespace recurra
