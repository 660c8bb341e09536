#pragma once

#include "ir/graph.h"

namespace recurra {

/// Slices and gathers touch only a part of their input's gradient. If `node` is the gradient of
/// one, it takes over `sum`, that input's gradient so far, and adds onto it in place: the T slices
/// of an unrolled loop then cost one tensor of zeros rather than T. The node has the form that it
/// would if the op passed its input on as a second output.
void chain_gradient(Node& node, ValueId& sum);

}  // namespace recurra
