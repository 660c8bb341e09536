#pragma once

#include "onnx/message_builder.h"
#include "onnx/tensor_writer.h"
#include "onnx/writer.h"

namespace recurra::onnx {

/// The source with the edits made. With a `data_file`, large tensors are listed there instead of
/// being inline. The result refers to the source's bytes.
MessageBuilder rewrite_model(const ModelSource& source, const ModelEdits& edits,
                             DataFile* data_file);

}  // namespace recurra::onnx
