#pragma once

#include <map>
#include <memory>
#include <optional>
#include <tuple>
#include <vector>

#include "ir/graph.h"
#include "onnx/field_numbers.h"
#include "onnx/wire.h"
#include "recurra/options.h"

// The structure of a serialized model, as views of its bytes. Tensors and lists stay undecoded.
namespace recurra::onnx {

struct GraphProto;

struct AttributeProto {
  Bytes message;
  Bytes name;
  AttributeType type = AttributeType::kUndefined;
  /// In a function: the name of the caller's attribute that gives the value.
  Bytes reference;
  std::unique_ptr<GraphProto> graph;
};

struct NodeProto {
  Bytes message;
  Bytes op_type;
  Bytes domain;
  Bytes overload;
  Bytes name;
  std::vector<Bytes> inputs;
  std::vector<Bytes> outputs;
  std::vector<AttributeProto> attributes;
  /// The names that its subgraphs read from outside themselves, sorted.
  std::vector<Bytes> captures;

  bool is_constant() const { return op_type == "Constant" && domain.empty(); }
  /// The first that is not omitted; empty if all are.
  Bytes first_output() const;
};

struct ValueInfoProto {
  Bytes name;
  /// The rest then describes the element.
  bool is_optional = false;
  /// False for a sequence or a map.
  bool is_tensor = true;
  int64_t element_type = 0;
  std::optional<std::vector<DeclaredDim>> shape;
};

struct InitializerProto {
  Bytes name;
  Bytes message;
  bool is_sparse = false;
};

struct GraphProto {
  Bytes name;
  Bytes doc_string;
  std::vector<NodeProto> nodes;
  std::vector<InitializerProto> initializers;
  std::vector<ValueInfoProto> inputs;
  std::vector<ValueInfoProto> outputs;
  std::vector<ValueInfoProto> value_infos;
};

/// Domain to version. The default domain is "".
using Opsets = std::map<Bytes, int64_t>;

struct FunctionProto {
  std::vector<Bytes> inputs;
  std::vector<Bytes> outputs;
  std::vector<NodeProto> nodes;
  /// Those without a default have the undefined type.
  std::map<Bytes, AttributeProto> attributes;
  Opsets opsets;
};

struct ModelProto {
  int64_t ir_version = 0;
  Bytes producer_name;
  Bytes producer_version;
  Bytes domain;
  int64_t model_version = 0;
  Bytes doc_string;
  Opsets opsets;
  std::optional<GraphProto> graph;
  /// By domain, name and overload.
  std::map<std::tuple<Bytes, Bytes, Bytes>, FunctionProto> functions;
  std::map<Bytes, Bytes> metadata;
};

/// The name of a SparseTensorProto.
Bytes sparse_name(Bytes message);

/// All but the attribute's graph.
AttributeProto parse_attribute_header(Bytes message);

/// The nodes of each graph and function come out in an order in which they can run. No field may be
/// split, as in onnx/split_fields.h. For `drops_unread`, see onnx/unread_parts.h.
ModelProto parse_model(Bytes bytes, const Limits& limits, bool drops_unread);

/// Throws if subgraphs or calls may not nest this deep.
void check_nesting(int depth, const Limits& limits);

/// Names a node in a message.
std::string describe(const NodeProto& node);

}  // namespace recurra::onnx
