#pragma once

#include <filesystem>
#include <map>
#include <vector>

#include "onnx/external_data.h"
#include "onnx/wire.h"
#include "recurra/options.h"

namespace recurra::onnx {

/// Thrown for a well-formed tensor or input of a type that the engine lacks.
class UnsupportedType : public Error {
 public:
  using Error::Error;
};

/// Whether this TensorProto number is that of a type, and the engine lacks it.
bool lacks_dtype(int64_t code);
/// As dtype_from_onnx, throwing UnsupportedType.
DType supported_dtype(int64_t code);

/// What a TensorProto says about its elements.
struct TensorHeader {
  explicit TensorHeader(Bytes message);

  /// Whether it is of uint4 or int4, and the message holds its elements.
  bool holds_nibbles() const;

  std::vector<int64_t> dims;
  int64_t element_type = 0;
  bool is_external = false;
  std::vector<Bytes> external_entries;
};

/// Tensors by the address of their message.
using TensorsByMessage = std::map<const char*, Tensor>;

/// Decodes the tensors of one model. Errors do not name the tensor.
class TensorReader {
 public:
  TensorReader(const std::filesystem::path& model_path, const Limits& limits);

  /// A TensorProto, in any of its encodings.
  Tensor dense(Bytes message);
  /// One that `holds_nibbles`, with a byte for each.
  Tensor widened(Bytes message) const;
  /// A SparseTensorProto.
  Tensor sparse(Bytes message);

  /// Those that came from other files.
  const TensorsByMessage& external_tensors() const { return external_tensors_; }

 private:
  Shape checked_shape(const std::vector<int64_t>& dims, DType dtype) const;

  Limits limits_;
  ExternalData external_data_;
  TensorsByMessage external_tensors_;
  int64_t densified_bytes_ = 0;
};

}  // namespace recurra::onnx
