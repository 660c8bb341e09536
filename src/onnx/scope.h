#pragma once

#include <map>
#include <string>
#include <unordered_map>

#include "ir/graph.h"
#include "onnx/protos.h"

namespace recurra::onnx {

/// One call of a function.
struct Call {
  const FunctionProto* function;
  const Call* caller;
  std::map<Bytes, const AttributeProto*> attributes;
  /// Keeps the names of this call's values and nodes apart from those of other calls.
  std::string prefix;
};

/// What the names in a list of nodes mean, and the graph that the nodes add to.
struct Scope {
  Graph* graph;
  /// Null outside the functions.
  const Call* call;
  int depth;
  std::unordered_map<Bytes, ValueId> values = {};

  /// Checks a node of this scope against the function that it calls.
  Call begin_call(const NodeProto& node, const FunctionProto& function, std::string prefix) const;
  /// The scope of that function's nodes, with its inputs bound to the node's.
  Scope enter(const Call& callee, const NodeProto& node) const;
  /// In that scope, once the nodes are added: the value of the node's output.
  ValueId result(const NodeProto& node, std::size_t output) const;

  /// The name in the graph.
  std::string full_name(Bytes name) const;
  /// Throws if the name is taken.
  void bind(Bytes name, ValueId value);
  /// Binds a new value; kNoValue for an omitted output.
  ValueId define(Bytes name);
  /// kNoValue if the name is unknown.
  ValueId find(Bytes name) const;
  /// kNoValue for an omitted input. Throws if the name is unknown.
  ValueId read(Bytes name, const NodeProto& reader) const;
  /// Null if it refers to an attribute that the caller omitted.
  const AttributeProto* resolve(const AttributeProto& attribute, const NodeProto& node) const;
  /// The version of the node's domain, from the function or else the model. Throws if the engine
  /// does not support it.
  int opset_of(const NodeProto& node, const ModelProto& model) const;
};

}  // namespace recurra::onnx
