#pragma once

#include <filesystem>
#include <map>
#include <set>
#include <string>

#include "onnx/model.h"
#include "onnx/tensor_reader.h"

namespace recurra {

/// All that the writer needs of a model that was read. Addresses point into `bytes`.
struct ModelSource {
  Tensor storage;
  onnx::Bytes bytes;
  /// Empty for a model that was given as bytes.
  std::filesystem::path path;
  Limits limits;
  int64_t ir_version = 0;
  std::map<std::string, const char*, std::less<>> constant_messages;
  /// The first output of each node of the main graph that is neither a call nor a foreign op.
  std::set<onnx::Bytes> editable_nodes;
  /// Kept because their files may be gone, or be the very target, when the model is saved.
  onnx::TensorsByMessage external_tensors;
};

}  // namespace recurra
