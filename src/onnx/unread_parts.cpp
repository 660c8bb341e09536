#include "onnx/unread_parts.h"

#include <algorithm>
#include <ranges>
#include <unordered_set>

#include "onnx/foreign/foreign_ops.h"
#include "onnx/tensor_reader.h"
#include "ops/table.h"
#include "ops/tensor/list_ops.h"

namespace recurra::onnx {
namespace {

bool lacks_elements_of(Bytes tensor, bool is_sparse) {
  if (is_sparse) tensor = find_bytes(tensor, sparse_field::kValues);
  return lacks_dtype(TensorHeader(tensor).element_type);
}

bool lacks_type_of(const InitializerProto& initializer) {
  return lacks_elements_of(initializer.message, initializer.is_sparse);
}

bool has_op(const NodeProto& proto, const ModelProto& model) {
  const Node node{.type = std::string(proto.op_type), .domain = std::string(proto.domain)};
  return find_op(node) != nullptr || find_foreign_op(proto.domain, proto.op_type) != nullptr ||
         std::ranges::any_of(kListOps, [&](const ListOp& op) { return node.is(op.type); }) ||
         model.functions.contains({proto.domain, proto.op_type, proto.overload});
}

bool is_refused(const NodeProto& node, const ModelProto& model) {
  if (!has_op(node, model)) return true;
  const auto is_refused_too = [&](const NodeProto& inner) { return is_refused(inner, model); };
  return std::ranges::any_of(node.attributes, [&](const AttributeProto& attribute) {
    if (attribute.graph) {
      return std::ranges::any_of(attribute.graph->nodes, is_refused_too) ||
             std::ranges::any_of(attribute.graph->initializers, lacks_type_of);
    }
    if (attribute.type == AttributeType::kTensor)
      return lacks_elements_of(find_bytes(attribute.message, attribute_field::kTensor), false);
    if (attribute.type == AttributeType::kSparseTensor)
      return lacks_elements_of(find_bytes(attribute.message, attribute_field::kSparseTensor), true);
    return node.is_constant() && attribute.name.starts_with("value_string");
  });
}

bool has_any(const std::unordered_set<Bytes>& names, const std::vector<Bytes>& list) {
  return std::ranges::any_of(list,
                             [&](Bytes name) { return !name.empty() && names.contains(name); });
}

}  // namespace

void drop_unread_parts(GraphProto& graph, const ModelProto& model, bool is_main) {
  std::unordered_set<Bytes> needed;
  for (const ValueInfoProto& output : graph.outputs) needed.insert(output.name);
  for (const NodeProto& node : std::views::reverse(graph.nodes)) {
    if (!has_any(needed, node.outputs)) continue;
    needed.insert(node.inputs.begin(), node.inputs.end());
    needed.insert(node.captures.begin(), node.captures.end());
  }

  std::unordered_set<Bytes> dropped;
  std::erase_if(graph.initializers, [&](const InitializerProto& initializer) {
    if (needed.contains(initializer.name) || !lacks_type_of(initializer)) return false;
    dropped.insert(initializer.name);
    return true;
  });
  std::erase_if(graph.inputs, [&](const ValueInfoProto& input) {
    if (dropped.contains(input.name)) return true;
    if (!is_main || needed.contains(input.name)) return false;
    return (!input.is_tensor || lacks_dtype(input.element_type)) &&
           dropped.insert(input.name).second;
  });
  std::vector<NodeProto> kept;
  for (NodeProto& node : graph.nodes) {
    if (!has_any(needed, node.outputs) &&
        (has_any(dropped, node.inputs) || has_any(dropped, node.captures) ||
         is_refused(node, model))) {
      dropped.insert(node.outputs.begin(), node.outputs.end());
    } else {
      kept.push_back(std::move(node));
    }
  }
  graph.nodes = std::move(kept);
}

}  // namespace recurra::onnx
