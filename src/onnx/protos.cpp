#include "onnx/protos.h"

#include <algorithm>
#include <utility>

#include "base/interrupt.h"
#include "onnx/node_order.h"
#include "onnx/unread_parts.h"

namespace recurra::onnx {
namespace {

Bytes domain_name(Bytes domain) { return domain == "ai.onnx" ? Bytes() : domain; }

void parse_opset(Bytes message, Opsets& opsets) {
  int64_t& version = opsets[domain_name(find_bytes(message, opset_field::kDomain))];
  for (const Field& field : Fields(message)) {
    if (field.number == opset_field::kVersion) version = std::max(version, field.integer());
  }
}

std::vector<DeclaredDim> parse_shape(Bytes message) {
  std::vector<DeclaredDim> dims;
  for (const Field& dim_message : Fields(message)) {
    if (dim_message.number != shape_field::kDim) continue;
    DeclaredDim& dim = dims.emplace_back();
    for (const Field& field : Fields(dim_message.bytes())) {
      if (field.number == dim_field::kValue) dim = {.size = std::max<int64_t>(field.integer(), -1)};
      if (field.number == dim_field::kParam) dim = {.name = std::string(field.bytes())};
    }
    // One axis too many is enough for the importer to refuse.
    if (dims.size() > Shape::kMaxRank) break;
  }
  return dims;
}

ValueInfoProto parse_value_info(Bytes message) {
  ValueInfoProto info{.name = find_bytes(message, value_info_field::kName)};
  Bytes type = find_bytes(message, value_info_field::kType);
  if (const Bytes optional = find_bytes(type, type_field::kOptionalType); !optional.empty()) {
    info.is_optional = true;
    type = find_bytes(optional, optional_type_field::kElemType);
  }
  const Bytes tensor_type = find_bytes(type, type_field::kTensorType);
  info.is_tensor = type.empty() || tensor_type.data() != nullptr;
  for (const Field& field : Fields(tensor_type)) {
    if (field.number == tensor_type_field::kElemType) info.element_type = field.integer();
    if (field.number == tensor_type_field::kShape) info.shape = parse_shape(field.bytes());
  }
  return info;
}

AttributeType attribute_type(int64_t code) {
  const bool known = (code >= 0 && code <= static_cast<int>(AttributeType::kStrings)) ||
                     code == static_cast<int>(AttributeType::kSparseTensor);
  return known ? static_cast<AttributeType>(code) : AttributeType::kOther;
}

class Parser {
 public:
  /// With a model, whose functions are known, graphs lose their unread parts.
  explicit Parser(const Limits& limits, const ModelProto* model = nullptr)
      : limits_(limits), model_(model) {}

  void graph(Bytes message, int depth, GraphProto& graph) const {
    check_nesting(depth, limits_);
    for (const Field& field : Fields(message)) {
      switch (field.number) {
        case graph_field::kNode:
          graph.nodes.push_back(node(field.bytes(), depth));
          break;
        case graph_field::kName:
          graph.name = field.bytes();
          break;
        case graph_field::kDocString:
          graph.doc_string = field.bytes();
          break;
        case graph_field::kInitializer:
          graph.initializers.push_back(
              {find_bytes(field.bytes(), tensor_field::kName), field.bytes(), false});
          break;
        case graph_field::kSparseInitializer:
          graph.initializers.push_back({sparse_name(field.bytes()), field.bytes(), true});
          break;
        case graph_field::kInput:
          graph.inputs.push_back(parse_value_info(field.bytes()));
          break;
        case graph_field::kOutput:
          graph.outputs.push_back(parse_value_info(field.bytes()));
          break;
        case graph_field::kValueInfo:
          graph.value_infos.push_back(parse_value_info(field.bytes()));
          break;
        default:
          break;
      }
    }
    sort_nodes(graph.nodes);
    if (model_ != nullptr) drop_unread_parts(graph, *model_, depth == 0);
  }

  void function(Bytes message, ModelProto& model) const {
    const Bytes name = find_bytes(message, function_field::kName);
    const auto [entry, is_new] =
        model.functions.try_emplace({domain_name(find_bytes(message, function_field::kDomain)),
                                     name, find_bytes(message, function_field::kOverload)});
    if (!is_new) fail("the function ", quote(name), " is defined twice. Export the model again.");
    FunctionProto& function = entry->second;
    for (const Field& field : Fields(message)) {
      switch (field.number) {
        case function_field::kInput:
          function.inputs.push_back(field.bytes());
          break;
        case function_field::kOutput:
          function.outputs.push_back(field.bytes());
          break;
        case function_field::kAttribute:
          function.attributes.try_emplace(field.bytes());
          break;
        case function_field::kAttributeProto: {
          AttributeProto fallback = attribute(field.bytes(), 0);
          const Bytes attribute_name = fallback.name;
          function.attributes[attribute_name] = std::move(fallback);
          break;
        }
        case function_field::kNode:
          function.nodes.push_back(node(field.bytes(), 0));
          break;
        case function_field::kOpsetImport:
          parse_opset(field.bytes(), function.opsets);
          break;
        default:
          break;
      }
    }
    sort_nodes(function.nodes);
  }

 private:
  AttributeProto attribute(Bytes message, int depth) const {
    AttributeProto attribute = parse_attribute_header(message);
    if (attribute.type == AttributeType::kGraph && attribute.reference.empty()) {
      attribute.graph = std::make_unique<GraphProto>();
      graph(find_bytes(message, attribute_field::kGraph), depth + 1, *attribute.graph);
    }
    return attribute;
  }

  NodeProto node(Bytes message, int depth) const {
    check_interrupt();
    NodeProto node{.message = message};
    for (const Field& field : Fields(message)) {
      switch (field.number) {
        case node_field::kInput:
          node.inputs.push_back(field.bytes());
          break;
        case node_field::kOutput:
          node.outputs.push_back(field.bytes());
          break;
        case node_field::kName:
          node.name = field.bytes();
          break;
        case node_field::kOpType:
          node.op_type = field.bytes();
          break;
        case node_field::kDomain:
          node.domain = domain_name(field.bytes());
          break;
        case node_field::kOverload:
          node.overload = field.bytes();
          break;
        case node_field::kAttribute:
          // ONNX leaves such names to tools, for their own notes.
          if (find_bytes(field.bytes(), attribute_field::kName).starts_with("__")) break;
          node.attributes.push_back(attribute(field.bytes(), depth));
          if (const auto& body = node.attributes.back().graph) {
            append_outer_names(*body, node.captures);
          }
          break;
        default:
          break;
      }
    }
    if (node.op_type.empty()) {
      fail("the node ", quote(node.name), " has no op type. Export the model again.");
    }
    // Each subgraph takes the captures of all, so many would need memory by their square.
    constexpr int kMostSubgraphs = 16;
    const auto is_graph = [](const AttributeProto& written) { return written.graph != nullptr; };
    if (std::ranges::count_if(node.attributes, is_graph) > kMostSubgraphs) {
      fail(describe(node), ": it has more than ", kMostSubgraphs,
           " subgraphs, and no op takes so many. Export the model again.");
    }
    std::ranges::sort(node.captures);
    node.captures.erase(std::ranges::unique(node.captures).begin(), node.captures.end());
    return node;
  }

  Limits limits_;
  const ModelProto* model_;
};

}  // namespace

Bytes NodeProto::first_output() const {
  const auto found = std::ranges::find_if_not(outputs, &Bytes::empty);
  return found == outputs.end() ? Bytes() : *found;
}

Bytes sparse_name(Bytes message) {
  return find_bytes(find_bytes(message, sparse_field::kValues), tensor_field::kName);
}

AttributeProto parse_attribute_header(Bytes message) {
  AttributeProto attribute{.message = message};
  for (const Field& field : Fields(message)) {
    if (field.number == attribute_field::kName) attribute.name = field.bytes();
    if (field.number == attribute_field::kType) attribute.type = attribute_type(field.integer());
    if (field.number == attribute_field::kRefAttrName) attribute.reference = field.bytes();
  }
  return attribute;
}

ModelProto parse_model(Bytes bytes, const Limits& limits, bool drops_unread) {
  ModelProto model;
  std::optional<Bytes> graph;
  for (const Field& field : Fields(bytes)) {
    switch (field.number) {
      case model_field::kIrVersion:
        model.ir_version = field.integer();
        break;
      case model_field::kProducerName:
        model.producer_name = field.bytes();
        break;
      case model_field::kProducerVersion:
        model.producer_version = field.bytes();
        break;
      case model_field::kDomain:
        model.domain = field.bytes();
        break;
      case model_field::kModelVersion:
        model.model_version = field.integer();
        break;
      case model_field::kDocString:
        model.doc_string = field.bytes();
        break;
      case model_field::kGraph:
        graph = field.bytes();
        break;
      case model_field::kOpsetImport:
        parse_opset(field.bytes(), model.opsets);
        break;
      case model_field::kMetadataProps:
        model.metadata[find_bytes(field.bytes(), entry_field::kKey)] =
            find_bytes(field.bytes(), entry_field::kValue);
        break;
      case model_field::kFunctions:
        Parser(limits).function(field.bytes(), model);
        break;
      default:
        break;
    }
  }
  if (graph)
    Parser(limits, drops_unread ? &model : nullptr).graph(*graph, 0, model.graph.emplace());
  return model;
}

void check_nesting(int depth, const Limits& limits) {
  // Every pass recurses into subgraphs, so the stack bounds what may be allowed.
  constexpr int kDeepest = 512;
  if (depth > kDeepest) {
    fail("subgraphs or function calls nest more than ", kDeepest,
         " deep, which no max_nesting allows. Flatten the model.");
  }
  if (depth > limits.max_nesting) {
    fail("subgraphs or function calls nest more than ", limits.max_nesting,
         " deep. If you trust the model, raise the limit max_nesting.");
  }
}

std::string describe(const NodeProto& node) {
  Graph graph;
  const ValueId output =
      node.outputs.empty() ? kNoValue : graph.add_value(std::string(node.outputs[0]));
  return describe(
      graph,
      Node{.type = std::string(node.op_type), .outputs = {output}, .name = std::string(node.name)});
}

}  // namespace recurra::onnx
