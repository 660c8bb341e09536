#pragma once

#include <filesystem>
#include <map>
#include <span>

#include "onnx/wire.h"
#include "recurra/options.h"

namespace recurra::onnx {

/// Reads the tensors that a model keeps in other files, which must lie in its folder.
class ExternalData {
 public:
  /// `model_path` is empty for a model that was given as bytes.
  ExternalData(std::filesystem::path model_path, const Limits& limits);

  /// `entries` are a TensorProto's `external_data`.
  Tensor read(std::span<const Bytes> entries, DType dtype, const Shape& shape);

 private:
  std::filesystem::path resolve(Bytes location) const;

  std::filesystem::path model_path_;
  int64_t max_repeated_bytes_;
  std::map<std::filesystem::path, int64_t> bytes_read_;
};

}  // namespace recurra::onnx
