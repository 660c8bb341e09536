#pragma once

#include "onnx/protos.h"

namespace recurra::onnx {

/// Takes out of a sorted graph the tensors and nodes that the engine would refuse, if no output
/// depends on them, and all that follows from those. Only the main graph may lose inputs. Of
/// `model`, only the functions are read.
void drop_unread_parts(GraphProto& graph, const ModelProto& model, bool is_main);

}  // namespace recurra::onnx
