#include "onnx/extraction.h"

#include <map>
#include <set>
#include <utility>
#include <vector>

#include "onnx/field_numbers.h"
#include "onnx/message_builder.h"

namespace recurra::onnx {
namespace {

/// Adds the names that a node reads, and all that stand in its subgraphs.
void add_names_read(Bytes node, std::vector<Bytes>& names) {
  for (const Field& field : Fields(node)) {
    if (field.number == node_field::kInput) names.push_back(field.payload);
    if (field.number != node_field::kAttribute) continue;
    for (const Field& inner : Fields(find_bytes(field.payload, attribute_field::kGraph))) {
      if (inner.number == graph_field::kNode) add_names_read(inner.payload, names);
      if (inner.number != graph_field::kOutput) continue;
      names.push_back(find_bytes(inner.payload, value_info_field::kName));
    }
  }
}

MessageBuilder open_declaration(const KeptOutput& output) {
  MessageBuilder shape, tensor_type, type, declaration;
  for (int axis = 0; axis < output.rank.value_or(0); ++axis)
    shape.add_message(shape_field::kDim, {});
  tensor_type.add_integer(tensor_type_field::kElemType, static_cast<int>(output.dtype));
  if (output.rank) tensor_type.add_message(tensor_type_field::kShape, std::move(shape));
  type.add_message(type_field::kTensorType, std::move(tensor_type));
  declaration.add_text(value_info_field::kName, output.name);
  declaration.add_message(value_info_field::kType, std::move(type));
  return declaration;
}

class Extractor {
 public:
  Extractor(Bytes model, std::span<const KeptOutput> outputs) : outputs_(outputs) {
    // The main graph may come in several parts, which readers merge.
    for (const Field& part : Fields(model)) {
      if (part.number != model_field::kGraph) continue;
      for (const Field& field : Fields(part.payload)) fields_.push_back(field);
    }
    std::map<Bytes, Bytes> producers;
    for (const Field& field : fields_) {
      if (field.number != graph_field::kNode) continue;
      for (const Field& part : Fields(field.payload)) {
        if (part.number == node_field::kOutput) producers[part.payload] = field.payload;
      }
    }
    std::vector<Bytes> pending;
    for (const KeptOutput& output : outputs) pending.emplace_back(output.name);
    while (!pending.empty()) {
      const Bytes name = pending.back();
      pending.pop_back();
      if (name.empty() || !names_.insert(name).second || !producers.contains(name)) continue;
      if (nodes_.insert(producers[name].data()).second) add_names_read(producers[name], pending);
    }
  }

  MessageBuilder graph() const {
    MessageBuilder out;
    std::map<Bytes, Bytes> declared;
    for (const Field& field : fields_) {
      if (field.number == graph_field::kOutput ||
          (field.number == graph_field::kValueInfo && has_shape(field.payload))) {
        declared[find_bytes(field.payload, value_info_field::kName)] = field.payload;
      }
      if (keeps(field)) out.borrow(field.whole);
    }
    for (const KeptOutput& output : outputs_) {
      if (const auto found = declared.find(output.name); found != declared.end()) {
        out.add_text(graph_field::kOutput, found->second);
      } else {
        out.add_message(graph_field::kOutput, open_declaration(output));
      }
    }
    return out;
  }

 private:
  static bool has_shape(Bytes declaration) {
    const Bytes type = find_bytes(declaration, value_info_field::kType);
    return !find_bytes(find_bytes(type, type_field::kTensorType), tensor_type_field::kShape)
                .empty();
  }

  bool keeps(const Field& field) const {
    switch (field.number) {
      case graph_field::kNode:
        return nodes_.contains(field.payload.data());
      case graph_field::kInitializer:
        return names_.contains(find_bytes(field.payload, tensor_field::kName));
      case graph_field::kSparseInitializer:
        return names_.contains(
            find_bytes(find_bytes(field.payload, sparse_field::kValues), tensor_field::kName));
      case graph_field::kInput:
      case graph_field::kValueInfo:
        return names_.contains(find_bytes(field.payload, value_info_field::kName));
      default:
        return field.number != graph_field::kOutput;
    }
  }

  std::span<const KeptOutput> outputs_;
  std::vector<Field> fields_;
  std::set<Bytes> names_;
  std::set<const char*> nodes_;
};

}  // namespace
}  // namespace recurra::onnx

namespace recurra {

std::string extract_model(std::string_view model, std::span<const KeptOutput> outputs) {
  onnx::MessageBuilder out;
  for (const onnx::Field& field : onnx::Fields(model)) {
    if (field.number != onnx::model_field::kGraph) out.borrow(field.whole);
  }
  out.add_message(onnx::model_field::kGraph, onnx::Extractor(model, outputs).graph());
  return out.joined();
}

}  // namespace recurra
