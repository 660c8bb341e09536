#include "onnx/rewriter.h"

#include <algorithm>
#include <utility>

#include "onnx/attribute_values.h"
#include "onnx/source.h"

namespace recurra::onnx {
namespace {

// Before this version, every initializer had to be a graph input too.
constexpr int64_t kIrVersionOfBareInitializers = 4;

MessageBuilder input_message(Bytes name, const Tensor& tensor) {
  MessageBuilder shape;
  for (const int64_t size : tensor.shape()) {
    MessageBuilder dim;
    dim.add_integer(dim_field::kValue, size);
    shape.add_message(shape_field::kDim, std::move(dim));
  }
  MessageBuilder tensor_type;
  tensor_type.add_integer(tensor_type_field::kElemType, static_cast<int>(tensor.dtype()));
  tensor_type.add_message(tensor_type_field::kShape, std::move(shape));
  MessageBuilder type;
  type.add_message(type_field::kTensorType, std::move(tensor_type));
  MessageBuilder input;
  input.add_text(value_info_field::kName, name);
  input.add_message(value_info_field::kType, std::move(type));
  return input;
}

// The field in which an attribute of this type may hold tensors, or 0, which no field has.
int nested_field(AttributeType type) {
  if (type == AttributeType::kTensor) return attribute_field::kTensor;
  if (type == AttributeType::kSparseTensor) return attribute_field::kSparseTensor;
  return type == AttributeType::kGraph ? attribute_field::kGraph : 0;
}

// Copies a field, under its new name if it has the number of those that hold names.
void copy_renaming(MessageBuilder& out, const Field& field, int name_field,
                   const Renames& renames) {
  const auto found = field.number == name_field ? renames.find(field.payload) : renames.end();
  if (found == renames.end()) {
    out.borrow(field.whole);
  } else {
    out.add_text(name_field, found->second);
  }
}

MessageBuilder renamed_output(Bytes value_info, const Renames& renames) {
  MessageBuilder out;
  for (const Field& field : Fields(value_info)) {
    copy_renaming(out, field, value_info_field::kName, renames);
  }
  return out;
}

// Those of `renames` that reach into this subgraph, whose own values hide outer ones.
Renames unhidden(Renames renames, Bytes graph) {
  if (renames.empty()) return renames;
  const auto hide = [&](Bytes name) { renames.erase(std::string(name)); };
  for (const Field& field : Fields(graph)) {
    if (field.number == graph_field::kInput) {
      hide(find_bytes(field.bytes(), value_info_field::kName));
    } else if (field.number == graph_field::kInitializer) {
      hide(find_bytes(field.bytes(), tensor_field::kName));
    } else if (field.number == graph_field::kSparseInitializer) {
      hide(sparse_name(field.bytes()));
    } else if (field.number == graph_field::kNode) {
      for (const Field& part : Fields(field.bytes())) {
        if (part.number == node_field::kOutput) hide(part.payload);
      }
    }
  }
  return renames;
}

class Rewriter {
 public:
  Rewriter(const ModelSource& source, const ModelEdits& edits, DataFile* data_file)
      : source_(&source), edits_(&edits), tensors_(source, data_file) {
    for (const auto& edit : edits.constants) {
      const auto found = source.constant_messages.find(edit.first);
      if (found == source.constant_messages.end()) {
        fail("cannot save ", quote(edit.first),
             ": it is neither an initializer nor a Constant node outside the model's functions. "
             "Inline the functions with onnx.inliner first.");
      }
      replacements_[found->second] = &edit;
    }
    for (const auto& [name, edit] : edits.nodes) {
      if (!is_editable(source, name)) {
        fail("cannot edit the node that makes ", quote(name),
             ": it is not in the main graph. Inline the functions with onnx.inliner first.");
      }
    }
    for (const auto& [name, tensor] : edits.extra_tensors) {
      if (source.constant_messages.contains(name) && !is_dropped(name)) {
        fail("cannot add ", quote(name),
             " to the model, which has a tensor of that name. Rename it.");
      }
    }
  }

  MessageBuilder model() {
    MessageBuilder out;
    for (const Field& field : Fields(source_->bytes)) {
      if (field.number == model_field::kGraph) {
        out.add_message(field.number, graph(field.bytes(), true, {}));
      } else if (field.number == model_field::kFunctions) {
        out.add_message(field.number, function(field.bytes()));
      } else if (field.number != model_field::kMetadataProps || keeps_metadata(field.bytes())) {
        out.borrow(field.whole);
      }
    }
    for (const auto& [key, value] : edits_->metadata) {
      out.add_message(model_field::kMetadataProps, entry_message(key, value));
    }
    return out;
  }

 private:
  bool is_dropped(Bytes name) const {
    return !edits_->drop_prefix.empty() && name.starts_with(edits_->drop_prefix);
  }

  bool keeps_metadata(Bytes entry) const {
    const Bytes key = find_bytes(entry, entry_field::kKey);
    return !is_dropped(key) && !edits_->metadata.contains(key);
  }

  const Replacement* replacement_of(Bytes message) const {
    const auto found = replacements_.find(message.data());
    return found == replacements_.end() ? nullptr : found->second;
  }

  MessageBuilder function(Bytes message) {
    MessageBuilder out;
    for (const Field& field : Fields(message)) {
      if (field.number == function_field::kNode) {
        out.add_message(field.number, node(field.bytes(), {}));
      } else {
        out.borrow(field.whole);
      }
    }
    return out;
  }

  MessageBuilder attribute(Bytes message, const Renames& renames) {
    const AttributeProto proto = parse_attribute_header(message);
    const Replacement* replacement = replacement_of(message);
    MessageBuilder out;
    if (replacement != nullptr && proto.type != AttributeType::kTensor) {
      // A Constant in another of its forms becomes a dense one.
      const Tensor old = constant_value(proto.name, decode_attribute(proto, tensors_.reader()));
      out.add_text(attribute_field::kName, "value");
      out.add_message(attribute_field::kTensor, tensors_.replace("", old, *replacement));
      out.add_integer(attribute_field::kType, static_cast<int>(AttributeType::kTensor));
      return out;
    }
    const int number = proto.reference.empty() ? nested_field(proto.type) : 0;
    for (const Field& field : Fields(message)) {
      const Bytes taken = field.payload;
      if (field.number != number) {
        out.borrow(field.whole);
      } else if (number == attribute_field::kTensor) {
        out.add_message(number, tensors_.dense(taken, replacement));
      } else if (number == attribute_field::kSparseTensor) {
        out.add_message(number, tensors_.sparse(taken));
      } else {
        out.add_message(number, graph(taken, false, unhidden(renames, taken)));
      }
    }
    return out;
  }

  MessageBuilder node(Bytes message, const Renames& renames) {
    MessageBuilder out;
    for (const Field& field : Fields(message)) {
      if (field.number == node_field::kAttribute) {
        out.add_message(field.number, attribute(field.bytes(), renames));
      } else {
        copy_renaming(out, field, node_field::kInput, renames);
      }
    }
    return out;
  }

  const NodeEdit* edit_of(Bytes message) const {
    for (const Field& field : Fields(message)) {
      if (field.number != node_field::kOutput || field.payload.empty()) continue;
      const auto found = edits_->nodes.find(field.payload);
      return found == edits_->nodes.end() ? nullptr : &found->second;
    }
    return nullptr;
  }

  MessageBuilder edited_node(Bytes message, const NodeEdit& edit) {
    MessageBuilder out;
    std::vector<Bytes> inputs;
    for (const Field& field : Fields(message)) {
      if (field.number == node_field::kInput) inputs.push_back(field.payload);
    }
    for (const auto& [position, name] : edit.inputs) {
      inputs.resize(std::max<std::size_t>(inputs.size(), position + 1));
      inputs[position] = name;
    }
    while (!inputs.empty() && inputs.back().empty()) inputs.pop_back();
    for (const Bytes name : inputs) out.add_text(node_field::kInput, name);
    int outputs = 0;
    for (const Field& field : Fields(message)) {
      if (field.number == node_field::kAttribute) {
        const Bytes name = find_bytes(field.payload, attribute_field::kName);
        if (std::ranges::count(edit.dropped_attributes, name) == 0) {
          out.add_message(field.number, attribute(field.payload, edit.captures));
        }
      } else if (field.number == node_field::kOutput) {
        if (edit.outputs < 0 || outputs++ < edit.outputs) out.borrow(field.whole);
      } else if (field.number != node_field::kInput) {
        out.borrow(field.whole);
      }
    }
    return out;
  }

  void add_sparse_initializer(MessageBuilder& out, Bytes message) {
    const Replacement* replacement = replacement_of(message);
    if (replacement == nullptr) {
      out.add_message(graph_field::kSparseInitializer, tensors_.sparse(message));
      return;
    }
    const Tensor old = tensors_.reader().sparse(message);
    const Bytes name = sparse_name(message);
    out.add_message(graph_field::kInitializer, tensors_.replace(name, old, *replacement));
  }

  MessageBuilder graph(Bytes message, bool is_main, const Renames& renames) {
    const auto drops = [&](const Field& field, int name_field) {
      const Bytes name = find_bytes(field.bytes(), name_field);
      return is_main && is_dropped(name) && source_->constant_messages.contains(name);
    };
    MessageBuilder out;
    for (const Field& field : Fields(message)) {
      if (field.number == graph_field::kNode) {
        const NodeEdit* edit = is_main ? edit_of(field.bytes()) : nullptr;
        if (edit != nullptr && edit->drop) continue;
        out.add_message(field.number, edit != nullptr ? edited_node(field.bytes(), *edit)
                                                      : node(field.bytes(), renames));
      } else if (field.number == graph_field::kInitializer) {
        if (drops(field, tensor_field::kName)) continue;
        out.add_message(field.number, tensors_.dense(field.bytes(), replacement_of(field.bytes())));
      } else if (field.number == graph_field::kSparseInitializer) {
        add_sparse_initializer(out, field.bytes());
      } else if (field.number == graph_field::kOutput && !renames.empty()) {
        out.add_message(field.number, renamed_output(field.bytes(), renames));
      } else if (field.number != graph_field::kInput || !drops(field, value_info_field::kName)) {
        out.borrow(field.whole);
      }
    }
    if (is_main) {
      for (const auto& [name, value] : edits_->extra_tensors) {
        out.add_message(graph_field::kInitializer, tensors_.create(name, value));
        if (source_->ir_version < kIrVersionOfBareInitializers) {
          out.add_message(graph_field::kInput, input_message(name, value));
        }
      }
    }
    return out;
  }

  const ModelSource* source_;
  const ModelEdits* edits_;
  TensorWriter tensors_;
  std::map<const char*, const Replacement*> replacements_;
};

}  // namespace

MessageBuilder rewrite_model(const ModelSource& source, const ModelEdits& edits,
                             DataFile* data_file) {
  return Rewriter(source, edits, data_file).model();
}

}  // namespace recurra::onnx
