#pragma once

// Ops that ONNX Runtime adds to ONNX's are written out in ops of the table when a model is read, so
// that they train, stream and fuse as the nodes that they were made from.

#include <initializer_list>
#include <string_view>
#include <vector>

#include "ir/graph.h"
#include "ops/attribute_reader.h"

namespace recurra::onnx {

inline constexpr std::string_view kMicrosoftDomain = "com.microsoft";

/// Appends the nodes that stand for one node of the file.
class Expansion {
 public:
  Expansion(Graph& graph, const Node& node) : graph_(&graph), node_(&node), attributes_(node) {}

  const Node& node() const { return *node_; }
  /// kNoValue if it is omitted.
  ValueId input(std::size_t index) const { return node_->input(index); }
  /// Undefined unless the input is a constant of the node's own graph.
  Tensor constant(std::size_t index) const;
  bool wants_output(std::size_t index) const { return node_->output(index) != kNoValue; }
  /// One that the expansion leaves unread is an error.
  AttributeReader& attributes() { return attributes_; }
  /// All the other attributes, for a node that will check them.
  Attributes attributes_but(std::initializer_list<std::string_view> names);

  /// Adds a node of any op of the table, in its newest form, and gives its outputs.
  std::vector<ValueId> add_all(std::string_view type, std::vector<ValueId> inputs,
                               Attributes attributes, std::size_t outputs);
  ValueId add(std::string_view type, std::vector<ValueId> inputs, Attributes attributes = {});
  /// Gives the node that was added last an older form.
  void set_last_opset(int opset) { graph_->nodes.back().opset = opset; }
  ValueId add_constant(Tensor tensor) { return graph_->add_constant(std::move(tensor)); }
  ValueId ints(const std::vector<int64_t>& values) { return add_constant(ints_tensor(values)); }
  /// A scalar with the element type of `like`.
  ValueId number(double value, ValueId like);
  /// x + addend, or x if that is kNoValue.
  ValueId plus(ValueId x, ValueId addend);
  /// x * factor, or x if that is 1.
  ValueId times(ValueId x, double factor);

  /// Does nothing if the node omits the output. One that is left unset is an error.
  void set_output(std::size_t index, ValueId value);
  /// Makes the node, as it is, one of this op.
  void become(std::string_view type);
  /// Throws if an attribute was not read, or an output not set.
  void finish() const;

 private:
  void append(std::string_view type, std::vector<ValueId> inputs, std::vector<ValueId> outputs,
              Attributes attributes);

  Graph* graph_;
  const Node* node_;
  AttributeReader attributes_;
  std::vector<ValueId> made_;
};

struct ForeignOp {
  std::string_view domain;
  std::string_view type;
  /// The first `min_inputs` are checked to be present.
  std::size_t min_inputs;
  std::size_t max_inputs;
  std::size_t max_outputs;
  void (*expand)(Expansion&);
};

/// A convolution, the sum with input 3, then the activation that the attributes name.
void expand_fused_conv(Expansion& e);

// Each file of expansions has one function that appends its rows.
void add_blocked_ops(std::vector<ForeignOp>& ops);
void add_fused_ops(std::vector<ForeignOp>& ops);
void add_quantized_ops(std::vector<ForeignOp>& ops);

}  // namespace recurra::onnx
