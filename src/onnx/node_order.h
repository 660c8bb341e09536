#pragma once

#include <vector>

#include "onnx/protos.h"

namespace recurra::onnx {

/// Puts each node after those that it reads from, moving as few as it can. Throws on a cycle.
void sort_nodes(std::vector<NodeProto>& nodes);

/// Appends the names that a graph reads but does not define.
void append_outer_names(const GraphProto& graph, std::vector<Bytes>& names);

}  // namespace recurra::onnx
