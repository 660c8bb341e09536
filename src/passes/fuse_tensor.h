#pragma once

#include "ir/graph.h"

namespace recurra {

/// Rewrites data movement into cheaper forms.
void fuse_tensor(Graph& graph);

}  // namespace recurra
