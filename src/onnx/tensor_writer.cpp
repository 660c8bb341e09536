#include "onnx/tensor_writer.h"

#include <algorithm>

#include "base/memory.h"
#include "onnx/field_numbers.h"

namespace recurra::onnx {
namespace {

// Smaller tensors stay inline, since shape inference in other tools reads them.
constexpr int64_t kLeastExternalBytes = 1024;
// Lets a reader map each tensor.
constexpr int64_t kPageBytes = 4096;

bool is_data_field(int number) {
  constexpr int kFields[] = {tensor_field::kFloatData,    tensor_field::kInt32Data,
                             tensor_field::kInt64Data,    tensor_field::kRawData,
                             tensor_field::kDoubleData,   tensor_field::kUint64Data,
                             tensor_field::kExternalData, tensor_field::kDataLocation};
  return std::ranges::find(kFields, number) != std::end(kFields);
}

Tensor conformed(const Replacement& replacement, DType dtype, const Shape& shape) {
  const auto& [name, tensor] = replacement;
  if (!tensor.defined() || tensor.shape() != shape) {
    fail("cannot save ", quote(name), " with shape ", tensor.shape(), ": the model has ", shape,
         ". Keep the shape.");
  }
  return convert(tensor, dtype);
}

}  // namespace

MessageBuilder entry_message(Bytes key, Bytes value) {
  MessageBuilder entry;
  entry.add_text(entry_field::kKey, key);
  entry.add_text(entry_field::kValue, value);
  return entry;
}

TensorWriter::TensorWriter(const ModelSource& source, DataFile* data_file)
    : source_(&source), data_file_(data_file), reader_(source.path, source.limits) {}

void TensorWriter::add_data(MessageBuilder& out, const Tensor& value) {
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

MessageBuilder TensorWriter::create(Bytes name, const Tensor& value) {
  MessageBuilder out;
  for (const int64_t size : value.shape()) out.add_integer(tensor_field::kDims, size);
  out.add_integer(tensor_field::kDataType, static_cast<int>(value.dtype()));
  out.add_text(tensor_field::kName, name);
  add_data(out, value);
  return out;
}

MessageBuilder TensorWriter::replace(Bytes name, const Tensor& old,
                                     const Replacement& replacement) {
  return create(name, conformed(replacement, old.dtype(), old.shape()));
}

MessageBuilder TensorWriter::dense(Bytes message, const Replacement* replacement) {
  const TensorHeader header(message);
  const bool moves_out = data_file_ != nullptr && std::ssize(message) > kLeastExternalBytes;
  MessageBuilder out;
  Tensor value;
  if (replacement != nullptr) {
    value = conformed(*replacement, dtype_from_onnx(header.element_type), Shape(header.dims));
  } else if (source_->external_tensors.contains(message.data())) {
    value = source_->external_tensors.at(message.data());
  } else if (header.is_external || moves_out) {
    value = reader_.dense(message);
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

MessageBuilder TensorWriter::sparse(Bytes message) {
  MessageBuilder out;
  for (const Field& field : Fields(message)) {
    if (field.number == sparse_field::kValues || field.number == sparse_field::kIndices) {
      out.add_message(field.number, dense(field.bytes(), nullptr));
    } else {
      out.borrow(field.whole);
    }
  }
  return out;
}

}  // namespace recurra::onnx
