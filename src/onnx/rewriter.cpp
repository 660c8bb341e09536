#include "onnx/rewriter.h"

#include <algorithm>
#include <utility>

#include "base/memory.h"
#include "onnx/attribute_values.h"
#include "onnx/source.h"

namespace recurra::onnx {
namespace {

// Smaller tensors stay inline, since shape inference in other tools reads them.
constexpr int64_t kLeastExternalBytes = 1024;
// Lets a reader map each tensor.
constexpr int64_t kPageBytes = 4096;
// Before this version, every initializer had to be a graph input too.
constexpr int64_t kIrVersionOfBareInitializers = 4;

MessageBuilder entry_message(Bytes key, Bytes value) {
  MessageBuilder entry;
  entry.add_text(entry_field::kKey, key);
  entry.add_text(entry_field::kValue, value);
  return entry;
}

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

bool is_data_field(int number) {
  constexpr int kFields[] = {tensor_field::kFloatData,    tensor_field::kInt32Data,
                             tensor_field::kInt64Data,    tensor_field::kRawData,
                             tensor_field::kDoubleData,   tensor_field::kUint64Data,
                             tensor_field::kExternalData, tensor_field::kDataLocation};
  return std::ranges::find(kFields, number) != std::end(kFields);
}

class Rewriter {
 public:
  Rewriter(const ModelSource& source, const ModelEdits& edits, DataFile* data_file)
      : source_(&source),
        edits_(&edits),
        data_file_(data_file),
        tensors_(source.path, source.limits) {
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
        out.add_message(field.number, graph(field.bytes(), true));
      } else if (field.number == model_field::kFunctions) {
        out.add_message(field.number,
                        descend(field.bytes(), function_field::kNode, &Rewriter::node));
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
  using Replacement = std::pair<const std::string, Tensor>;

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

  static Tensor conformed(const Replacement& replacement, DType dtype, const Shape& shape) {
    const auto& [name, tensor] = replacement;
    if (!tensor.defined() || tensor.shape() != shape) {
      fail("cannot save ", quote(name), " with shape ", tensor.shape(), ": the model has ", shape,
           ". Keep the shape.");
    }
    return convert(tensor, dtype);
  }

  // Copies a message, with each field of one number rewritten.
  MessageBuilder descend(Bytes message, int number, MessageBuilder (Rewriter::*rewrite)(Bytes)) {
    MessageBuilder out;
    for (const Field& field : Fields(message)) {
      if (field.number == number) {
        out.add_message(number, (this->*rewrite)(field.bytes()));
      } else {
        out.borrow(field.whole);
      }
    }
    return out;
  }

  void add_data(MessageBuilder& out, const Tensor& value) {
    if (data_file_ == nullptr || value.bytes() < kLeastExternalBytes) {
      out.add_elements(tensor_field::kRawData, value);
      return;
    }
    auto& entries = data_file_->entries;
    const int64_t end_bytes =
        entries.empty() ? 0 : entries.back().offset_bytes + entries.back().tensor.bytes();
    entries.push_back({round_up(end_bytes, kPageBytes), value});
    constexpr int kField = tensor_field::kExternalData;
    out.add_message(kField, entry_message("location", data_file_->location));
    out.add_message(kField, entry_message("offset", message(entries.back().offset_bytes)));
    out.add_message(kField, entry_message("length", message(value.bytes())));
    out.add_integer(tensor_field::kDataLocation, 1);
  }

  MessageBuilder new_tensor(Bytes name, const Tensor& value) {
    MessageBuilder out;
    for (const int64_t size : value.shape()) out.add_integer(tensor_field::kDims, size);
    out.add_integer(tensor_field::kDataType, static_cast<int>(value.dtype()));
    out.add_text(tensor_field::kName, name);
    add_data(out, value);
    return out;
  }

  // A TensorProto. It keeps its bytes unless its elements change or move.
  MessageBuilder tensor(Bytes message, const Replacement* replacement) {
    const TensorHeader header(message);
    const bool moves_out = data_file_ != nullptr && std::ssize(message) > kLeastExternalBytes;
    MessageBuilder out;
    Tensor value;
    if (replacement != nullptr) {
      value = conformed(*replacement, dtype_from_onnx(header.element_type), Shape(header.dims));
    } else if (source_->external_tensors.contains(message.data())) {
      value = source_->external_tensors.at(message.data());
    } else if (header.is_external || moves_out) {
      value = tensors_.dense(message);
    } else {
      out.borrow(message);
      return out;
    }
    for (const Field& field : Fields(message)) {
      if (!is_data_field(field.number)) out.borrow(field.whole);
    }
    add_data(out, value);
    return out;
  }

  MessageBuilder sparse(Bytes message) {
    MessageBuilder out;
    for (const Field& field : Fields(message)) {
      if (field.number == sparse_field::kValues || field.number == sparse_field::kIndices) {
        out.add_message(field.number, tensor(field.bytes(), nullptr));
      } else {
        out.borrow(field.whole);
      }
    }
    return out;
  }

  MessageBuilder attribute(Bytes message) {
    const AttributeProto proto = parse_attribute_header(message);
    const Replacement* replacement = replacement_of(message);
    MessageBuilder out;
    if (replacement != nullptr && proto.type != AttributeType::kTensor) {
      // A Constant in another of its forms becomes a dense one.
      const Tensor old = constant_value(proto.name, decode_attribute(proto, tensors_));
      out.add_text(attribute_field::kName, "value");
      out.add_message(attribute_field::kTensor,
                      new_tensor("", conformed(*replacement, old.dtype(), old.shape())));
      out.add_integer(attribute_field::kType, static_cast<int>(AttributeType::kTensor));
      return out;
    }
    // Only the field that the reader took is known to be sound.
    const auto is_value = [&](const Field& field, AttributeType type, int number) {
      return proto.type == type && proto.reference.empty() && field.number == number &&
             field.payload.data() == find_bytes(message, number).data();
    };
    for (const Field& field : Fields(message)) {
      if (is_value(field, AttributeType::kTensor, attribute_field::kTensor)) {
        out.add_message(field.number, tensor(field.bytes(), replacement));
      } else if (is_value(field, AttributeType::kSparseTensor, attribute_field::kSparseTensor)) {
        out.add_message(field.number, sparse(field.bytes()));
      } else if (is_value(field, AttributeType::kGraph, attribute_field::kGraph)) {
        out.add_message(field.number, graph(field.bytes(), false));
      } else {
        out.borrow(field.whole);
      }
    }
    return out;
  }

  MessageBuilder node(Bytes message) {
    return descend(message, node_field::kAttribute, &Rewriter::attribute);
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
          out.add_message(field.number, attribute(field.payload));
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
      out.add_message(graph_field::kSparseInitializer, sparse(message));
      return;
    }
    const Tensor old = tensors_.sparse(message);
    const Bytes name = find_bytes(find_bytes(message, sparse_field::kValues), tensor_field::kName);
    out.add_message(graph_field::kInitializer,
                    new_tensor(name, conformed(*replacement, old.dtype(), old.shape())));
  }

  MessageBuilder graph(Bytes message, bool is_main) {
    const auto drops = [&](const Field& field, int name_field) {
      const Bytes name = find_bytes(field.bytes(), name_field);
      return is_main && is_dropped(name) && source_->constant_messages.contains(name);
    };
    MessageBuilder out;
    for (const Field& field : Fields(message)) {
      if (field.number == graph_field::kNode) {
        const NodeEdit* edit = is_main ? edit_of(field.bytes()) : nullptr;
        if (edit != nullptr && edit->drop) continue;
        out.add_message(field.number,
                        edit != nullptr ? edited_node(field.bytes(), *edit) : node(field.bytes()));
      } else if (field.number == graph_field::kInitializer) {
        if (drops(field, tensor_field::kName)) continue;
        out.add_message(field.number, tensor(field.bytes(), replacement_of(field.bytes())));
      } else if (field.number == graph_field::kSparseInitializer) {
        add_sparse_initializer(out, field.bytes());
      } else if (field.number != graph_field::kInput || !drops(field, value_info_field::kName)) {
        out.borrow(field.whole);
      }
    }
    // The main graph may come in several parts, which readers merge.
    if (is_main && !std::exchange(has_extras_, true)) {
      for (const auto& [name, value] : edits_->extra_tensors) {
        out.add_message(graph_field::kInitializer, new_tensor(name, value));
        if (source_->ir_version < kIrVersionOfBareInitializers) {
          out.add_message(graph_field::kInput, input_message(name, value));
        }
      }
    }
    return out;
  }

  const ModelSource* source_;
  const ModelEdits* edits_;
  DataFile* data_file_;
  TensorReader tensors_;
  std::map<const char*, const Replacement*> replacements_;
  bool has_extras_ = false;
};

}  // namespace

MessageBuilder rewrite_model(const ModelSource& source, const ModelEdits& edits,
                             DataFile* data_file) {
  return Rewriter(source, edits, data_file).model();
}

}  // namespace recurra::onnx
