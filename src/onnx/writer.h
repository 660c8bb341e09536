#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "onnx/model.h"

namespace recurra {

/// From the old name to the new.
using Renames = std::map<std::string, std::string, std::less<>>;

/// A change to one node of the main graph.
struct NodeEdit {
  /// Leaves the node out.
  bool drop = false;
  /// New names for inputs, by position. "" omits the input.
  std::map<int, std::string> inputs;
  /// Values that the node's subgraphs are to read in place of others of the main graph.
  Renames captures;
  /// How many of the outputs to keep; -1 for all.
  int outputs = -1;
  std::vector<std::string> dropped_attributes;
};

/// How a saved model differs from the one that was read. Every other field keeps its bytes.
struct ModelEdits {
  /// New values for initializers and Constant nodes, in any graph, by their names in Model::graph.
  /// Each must keep its shape, and is converted to the element type that the file has.
  std::map<std::string, Tensor, std::less<>> constants;
  /// Initializers to add to the main graph. Reading the file gives them as constants again.
  std::map<std::string, Tensor, std::less<>> extra_tensors;
  /// By the name of the node's first output that is not omitted.
  std::map<std::string, NodeEdit, std::less<>> nodes;
  /// Metadata to add or replace.
  std::map<std::string, std::string, std::less<>> metadata;
  /// Unless empty: the source's metadata and main-graph initializers whose names start with this
  /// are left out, such as the extras of an earlier save.
  std::string drop_prefix;
};

/// Whether ModelEdits::constants may name this. The constants inside functions it may not.
bool is_replaceable(const ModelSource& source, std::string_view name);

/// Whether ModelEdits::nodes may name this. Functions and their calls it may not.
bool is_editable(const ModelSource& source, std::string_view output_name);

/// The model as one ModelProto, with external data taken inline. Throws past 2 GiB.
std::string serialize_model(const ModelSource& source, const ModelEdits& edits);

/// The most that a protocol buffer can hold.
inline constexpr int64_t kMostProtoBytes = (int64_t{1} << 31) - 1;

/// Writes atomically. If the model would pass `most_inline_bytes`, its large tensors go to a data
/// file beside it, under a new name each time, so that the old model stays whole until the new is.
void write_model(const ModelSource& source, const ModelEdits& edits,
                 const std::filesystem::path& path, int64_t most_inline_bytes = kMostProtoBytes);

}  // namespace recurra
