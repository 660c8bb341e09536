#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "base/dtype.h"
#include "recurra/tensor.h"

namespace recurra {

struct Graph;

/// An index into Graph::values.
using ValueId = int32_t;
/// An omitted optional input or output.
inline constexpr ValueId kNoValue = -1;

/// The domain of the engine's own ops. ONNX's is "".
inline constexpr const char* kEngineDomain = "recurra";
/// The newest version of ONNX's op set, which nodes made by the engine follow.
inline constexpr int kNewestOpset = 29;

/// A subgraph is closed: what it reads from outer scopes are trailing inputs, both of the subgraph
/// and of its node. All subgraphs of one node take the same ones, and the node's attribute
/// `captures` counts them.
using Subgraph = std::shared_ptr<const Graph>;
using Attribute = std::variant<int64_t, double, std::string, std::vector<int64_t>,
                               std::vector<double>, std::vector<std::string>, Tensor, Subgraph>;
using Attributes = std::map<std::string, Attribute, std::less<>>;

struct TensorType {
  DType dtype = DType::kUndefined;
  Shape shape;

  bool operator==(const TensorType&) const = default;
};

std::vector<TensorType> types_of(std::span<const Tensor> tensors);

/// A size of -1 is open, and may have a name.
struct DeclaredDim {
  int64_t size = -1;
  std::string name;
};

struct Value {
  std::string name;
  /// Defined for initializers and folded results, which no node produces.
  Tensor constant;
  /// Whether `constant` came from an initializer, rather than a Constant node or a pass.
  bool is_initializer = false;
  /// What the model declares: binding on a main graph's inputs, a hint everywhere else.
  DType declared_dtype = DType::kUndefined;
  std::optional<std::vector<DeclaredDim>> declared_shape;
};

/// Marks a node as the gradient of the op that its type names. Its inputs are the forward node's
/// inputs, its outputs, then the outputs' gradients; its outputs are the inputs' gradients.
struct GradientOf {
  int inputs = 0;
  int outputs = 0;

  bool operator==(const GradientOf&) const = default;
};

struct Node {
  std::string type;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  Attributes attributes = {};
  std::string name = {};
  std::string domain = {};
  /// The version of `domain` that the model imports.
  int opset = kNewestOpset;
  std::optional<GradientOf> gradient_of = {};
  /// Where a pass has replaced the model's op, that op's type, for messages.
  std::string replaced_type = {};

  /// Whether this is the forward op `op_type` of ONNX's domain.
  bool is(std::string_view op_type) const {
    return type == op_type && domain.empty() && !gradient_of;
  }
  ValueId input(std::size_t index) const {
    return index < inputs.size() ? inputs[index] : kNoValue;
  }
  ValueId output(std::size_t index) const {
    return index < outputs.size() ? outputs[index] : kNoValue;
  }
  /// The type as reports show it: "LSTM", "LSTMGrad".
  std::string display_type() const { return gradient_of ? type + "Grad" : type; }
};

/// Nodes are in an order in which they can run, and each value is assigned once.
struct Graph {
  std::string name;
  std::vector<Value> values;
  std::vector<Node> nodes;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;

  ValueId add_value(std::string value_name = {});
  ValueId add_constant(Tensor tensor, std::string value_name = {});
  /// Appends a node of one output, and returns that output.
  ValueId add_node(std::string type, std::vector<ValueId> node_inputs, Attributes attributes = {},
                   std::string domain = {});
  /// kNoValue if no value has this name.
  ValueId find_value(std::string_view value_name) const;
  /// Null unless `value` is a constant.
  const Tensor* constant(ValueId value) const;
};

/// For each value, how many node inputs and graph outputs read it.
std::vector<int> count_uses(const Graph& graph);
/// For each value, the index of the node that makes it, or -1.
std::vector<int> find_producers(const Graph& graph);
/// Names a node in a message: `LSTM node "encoder/lstm_1"`.
std::string describe(const Graph& graph, const Node& node);

/// Whether both have the same type, shape and bits.
bool same_tensor(const Tensor& a, const Tensor& b);
/// Whether both nodes compute the same function of their inputs. Subgraphs compare by identity.
bool same_operation(const Node& a, const Node& b);

}  // namespace recurra
