#pragma once

#include <optional>

#include "onnx/message_builder.h"
#include "recurra/options.h"

namespace recurra::onnx {

/// Protobuf lets a field that holds one message come in several parts, which a reader merges. Gives
/// the model with each such field in one piece, or nothing if all are.
std::optional<MessageBuilder> join_split_fields(Bytes model, const Limits& limits);

}  // namespace recurra::onnx
