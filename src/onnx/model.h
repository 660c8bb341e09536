#pragma once

#include <cstddef>
#include <filesystem>
#include <map>
#include <span>
#include <string>

#include "ir/graph.h"
#include "recurra/options.h"

namespace recurra {

/// A model as it was read.
struct Model {
  /// Sorted, with subgraphs closed, model-local functions inlined, and Constant nodes turned into
  /// constant values. Its inputs leave out the initializers. Ops are not checked against the table.
  Graph graph;
  std::map<std::string, std::string> metadata;
};

/// Reads a file, and its external data, which must lie in the file's folder.
Model read_model(const std::filesystem::path& path, const Limits& limits);
/// Reads a serialized ModelProto. The result does not refer to `bytes`.
Model read_model(std::span<const std::byte> bytes, const Limits& limits);

}  // namespace recurra
