#pragma once

// What a file holds of its export, and Model::graph does not.

#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "onnx/model.h"

namespace recurra {

/// The ATen call that a node is a part of.
struct NotedCall {
  /// The same for all nodes of one call.
  std::string name;
  /// In order. Parameters and buffers have the module's names for them.
  std::vector<std::string> arguments;
};

/// What torch.onnx.export, unless dynamo=False, notes of the module. Empty for any other file.
struct ExportNotes {
  std::set<std::string, std::less<>> parameters;
  std::set<std::string, std::less<>> buffers;
  /// For a constant: the tensors and the calls' results that it was computed from. Those that only
  /// gave a shape are among them.
  std::map<std::string, std::vector<std::string>, std::less<>> folded_from;
  /// By the name of the node's first output that is not omitted.
  std::map<std::string, NotedCall, std::less<>> calls;
};

ExportNotes read_export_notes(const ModelSource& source);

/// The inputs of the main graph's nodes as the file lists them, by the name of the first output.
using NodeInputs = std::map<std::string_view, std::vector<std::string_view>>;
NodeInputs read_node_inputs(const ModelSource& source);

}  // namespace recurra
