#pragma once

#include <string>
#include <utility>
#include <vector>

#include "onnx/message_builder.h"
#include "onnx/source.h"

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

/// A constant's name and its new elements.
using Replacement = std::pair<const std::string, Tensor>;

/// A StringStringEntryProto.
MessageBuilder entry_message(Bytes key, Bytes value);

/// Writes the tensors of one model. With a `data_file`, the large ones are listed there instead of
/// being inline.
class TensorWriter {
 public:
  TensorWriter(const ModelSource& source, DataFile* data_file);

  /// A new TensorProto.
  MessageBuilder create(Bytes name, const Tensor& value);
  /// The same for a replacement, in the type of `old`. Throws unless it has that shape too.
  MessageBuilder replace(Bytes name, const Tensor& old, const Replacement& replacement);
  /// A TensorProto of the source. It keeps its bytes unless its elements change or move.
  MessageBuilder dense(Bytes message, const Replacement* replacement);
  /// A SparseTensorProto of the source.
  MessageBuilder sparse(Bytes message);

  /// Reads the source's tensors.
  TensorReader& reader() { return reader_; }

 private:
  void add_data(MessageBuilder& out, const Tensor& value);

  const ModelSource* source_;
  DataFile* data_file_;
  TensorReader reader_;
};

}  // namespace recurra::onnx
