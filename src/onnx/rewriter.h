#pragma once

#include <string>
#include <vector>

#include "onnx/message_builder.h"
#include "onnx/writer.h"

namespace recurra::onnx {

/// The file of external data that a rewritten model refers to.
struct DataFile {
  struct Entry {
    int64_t offset_bytes;
    Tensor tensor;
  };

  /// Its name, relative to the model.
  std::string location;
  std::vector<Entry> entries;
};

/// The source with the edits made. With a `data_file`, large tensors are listed there instead of
/// being inline. The result refers to the source's bytes.
MessageBuilder rewrite_model(const ModelSource& source, const ModelEdits& edits,
                             DataFile* data_file);

}  // namespace recurra::onnx
