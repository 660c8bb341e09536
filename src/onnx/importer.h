#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "ir/graph.h"
#include "onnx/protos.h"
#include "onnx/tensor_reader.h"

namespace recurra::onnx {

struct ImportedGraph {
  Graph graph;
  /// For each constant outside the functions, by its name in the graph: the address of its
  /// initializer's message, or of its Constant node's attribute.
  std::map<std::string, const char*, std::less<>> constant_messages;
  /// One error message for each use of a type that the engine lacks. If any, the graph cannot run.
  std::vector<std::string> unsupported_types;
};

/// Turns names into values, closes subgraphs and inlines functions. `model` has a graph.
ImportedGraph import_graph(const ModelProto& model, TensorReader& tensors, const Limits& limits);

}  // namespace recurra::onnx
