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

/// Throws, without naming the node, if the op is missing, or its attributes or arity are wrong.
std::unique_ptr<Op> make_op(const Node& node);

}  // namespace recurra
