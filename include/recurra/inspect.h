#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "recurra/options.h"
#include "recurra/session.h"

namespace recurra {

/// An LSTM, GRU or RNN node.
struct CellInfo {
  std::string op_type;
  std::string name;
  /// "forward", "reverse" or "bidirectional".
  std::string direction;
  std::optional<std::int64_t> hidden_size;
};

/// What a model holds, its subgraphs included.
struct ModelInfo {
  /// The exporter's name and version.
  std::string producer;
  /// Domain to version; ONNX's domain is "".
  std::map<std::string, std::int64_t> opsets;
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
  /// How many nodes there are of each op.
  std::map<std::string, std::int64_t> ops;
  std::vector<CellInfo> cells;
  /// The elements of the float constants, and the size of all constants.
  std::int64_t parameters = 0;
  std::int64_t constant_bytes = 0;
  /// What would stop a Session: the ops that the engine lacks, and a message for each such type.
  std::vector<std::string> missing_ops;
  std::vector<std::string> unsupported_types;
};

/// Describes a model, even one that the engine cannot run. Throws if the file is malformed.
ModelInfo inspect(const std::filesystem::path& model, const Limits& limits = {});
/// From a serialized ModelProto.
ModelInfo inspect(std::span<const std::byte> model, const Limits& limits = {});

}  // namespace recurra
