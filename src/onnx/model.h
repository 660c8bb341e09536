#pragma once

#include <cstddef>
#include <filesystem>
#include <map>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "ir/graph.h"
#include "recurra/metadata.h"
#include "recurra/options.h"

namespace recurra {

struct ModelSource;

/// A model as it was read.
struct Model {
  /// Sorted, with subgraphs closed, model-local functions inlined, and Constant nodes turned into
  /// constant values. Its inputs leave out the initializers. Ops are not checked against the table.
  /// No two constants share a name: one in a subgraph gets a suffix ("W#2") if it would.
  /// Unless it is read for inspecting, `lower_ops` has been applied.
  Graph graph;
  std::map<std::string, std::string> metadata;
  /// The rest of what the file says about the model: `custom` is left to `metadata`.
  Metadata about;
  /// The names of the inputs and outputs that are optional values.
  std::set<std::string> optionals;
  /// The size of the file and of its external data.
  int64_t stored_bytes = 0;
  /// The exporter's name and version.
  std::string producer;
  /// Domain to version; ONNX's domain is "".
  std::map<std::string, int64_t> opsets;
  /// With ReadFor::kSaving: what onnx/writer.h needs.
  std::shared_ptr<const ModelSource> source;
  /// With ReadFor::kInspecting: the errors about types that would stop the model from running.
  std::vector<std::string> unsupported_types;
};

enum class ReadFor : std::uint8_t {
  kRunning,
  /// The same, where any value may be asked for, so that no node counts as unread.
  kAnchoring,
  kSaving,
  kInspecting,
};

/// Writes the ops on lists, and ONNX Runtime's own, in ops of the table. Gives Metadata::guess.
std::string lower_ops(Graph& graph);

/// Reads a file, and its external data, which must lie in the file's folder.
Model read_model(const std::filesystem::path& path, const Limits& limits,
                 ReadFor purpose = ReadFor::kRunning);
/// Reads a serialized ModelProto. The result does not refer to `bytes`.
Model read_model(std::span<const std::byte> bytes, const Limits& limits,
                 ReadFor purpose = ReadFor::kRunning);

}  // namespace recurra
