#pragma once

#include <vector>

#include "passes/loops/forms/editor.h"

namespace recurra {

/// The DequantizeLinear or DynamicRound whose elements a value holds, under any shape; or null.
const Node* find_rounding(const forms::Editor& editor, ValueId value);

/// The inputs that hold the weights of a product or a cell which has integer kernels.
std::vector<int> weight_inputs(const Node& node);

}  // namespace recurra
