#include "training/graphcore/inlined_call.h"

#include <utility>

#include "onnx/importer.h"
#include "onnx/message_builder.h"
#include "onnx/scope.h"

namespace recurra::onnx {
namespace {

// Writes the nodes of a function under the names that a call's scope gives their values.
class InlineWriter {
 public:
  explicit InlineWriter(const Scope& scope) : scope_(&scope) {}

  MessageBuilder node(const NodeProto& proto) const {
    MessageBuilder out;
    auto next = proto.attributes.begin();
    for (const Field& field : Fields(proto.message)) {
      if (field.number == node_field::kInput || field.number == node_field::kOutput) {
        out.add_text(field.number, name_of(field.payload));
      } else if (next != proto.attributes.end() && next->message.data() == field.payload.data()) {
        add_attribute(out, *next++, proto);
      } else {
        out.borrow(field.whole);
      }
    }
    return out;
  }

 private:
  // A subgraph's own values keep their names.
  Bytes name_of(Bytes name) const {
    if (!scope_->values.contains(name)) return name;
    const ValueId value = scope_->find(name);
    return value == kNoValue ? Bytes() : scope_->graph->values[value].name;
  }

  void add_attribute(MessageBuilder& out, const AttributeProto& written,
                     const NodeProto& node) const {
    const AttributeProto* given = scope_->resolve(written, node);
    if (given == nullptr) return;
    MessageBuilder attribute;
    attribute.add_text(attribute_field::kName, written.name);
    for (const Field& field : Fields(given->message)) {
      if (field.number == attribute_field::kGraph && written.graph) {
        attribute.add_message(field.number, graph(*written.graph, field.payload));
      } else if (field.number != attribute_field::kName) {
        attribute.borrow(field.whole);
      }
    }
    out.add_message(node_field::kAttribute, std::move(attribute));
  }

  MessageBuilder graph(const GraphProto& proto, Bytes message) const {
    MessageBuilder out;
    for (const NodeProto& inner : proto.nodes) out.add_message(graph_field::kNode, node(inner));
    for (const Field& field : Fields(message)) {
      if (field.number == graph_field::kInput || field.number == graph_field::kOutput) {
        out.add_message(field.number, named(field.payload, value_info_field::kName));
      } else if (field.number == graph_field::kInitializer) {
        out.add_message(field.number, named(field.payload, tensor_field::kName));
      } else if (field.number != graph_field::kNode) {
        out.borrow(field.whole);
      }
    }
    return out;
  }

  MessageBuilder named(Bytes message, int name_field) const {
    MessageBuilder out;
    out.add_text(name_field, name_of(find_bytes(message, name_field)));
    for (const Field& field : Fields(message)) {
      if (field.number != name_field) out.borrow(field.whole);
    }
    return out;
  }

  const Scope* scope_;
};

MessageBuilder inlined_nodes(const NodeProto& node, const FunctionProto& function) {
  Graph names;
  Scope outer{&names, nullptr, 0};
  for (const Bytes name : node.inputs) {
    if (outer.find(name) == kNoValue) outer.define(name);
  }
  const Call call = outer.begin_call(node, function, message(node.first_output(), "/"));
  Scope scope = outer.enter(call, node);
  MessageBuilder out;
  for (const NodeProto& inner : function.nodes) {
    for (const Bytes name : inner.outputs) scope.define(name);
    out.add_message(graph_field::kNode, InlineWriter(scope).node(inner));
  }
  for (std::size_t i = 0; i < node.outputs.size(); ++i) {
    if (node.outputs[i].empty()) continue;
    MessageBuilder identity;
    identity.add_text(node_field::kOpType, "Identity");
    identity.add_text(node_field::kInput, names.values[scope.result(node, i)].name);
    identity.add_text(node_field::kOutput, node.outputs[i]);
    out.add_message(graph_field::kNode, std::move(identity));
  }
  return out;
}

}  // namespace
}  // namespace recurra::onnx

namespace recurra {

std::string inline_call(std::string_view model) {
  const onnx::ModelProto proto = onnx::parse_model(model, {}, false);
  // Importing refuses cycles and endless growth, which one level of calls does not show.
  onnx::TensorReader tensors({}, {});
  onnx::import_graph(proto, tensors, {});
  const onnx::NodeProto& call = proto.graph.value().nodes.at(0);
  const auto& function = proto.functions.at({call.domain, call.op_type, call.overload});
  return onnx::inlined_nodes(call, function).joined();
}

}  // namespace recurra
