#include "onnx/tensor_reader.h"

#include <algorithm>
#include <cstring>

#include "onnx/field_numbers.h"

namespace recurra::onnx {
namespace {

constexpr int64_t kUint4Code = 21;
constexpr int64_t kInt4Code = 22;

// The repeated field that holds a type's elements when `raw_data` does not.
struct TypedField {
  int number;
  WireType element;
};

TypedField typed_field(DType dtype) {
  switch (dtype) {
    case DType::kFloat32:
      return {tensor_field::kFloatData, WireType::kFixed32};
    case DType::kFloat64:
      return {tensor_field::kDoubleData, WireType::kFixed64};
    case DType::kInt64:
      return {tensor_field::kInt64Data, WireType::kVarint};
    case DType::kUint32:
    case DType::kUint64:
      return {tensor_field::kUint64Data, WireType::kVarint};
    default:
      return {tensor_field::kInt32Data, WireType::kVarint};
  }
}

// Counts the data before it allocates, so that a small file cannot ask for much memory.
Tensor decode(Bytes message, DType dtype, const Shape& shape) {
  const int64_t width = size_of(dtype);
  const TypedField typed = typed_field(dtype);
  const Bytes raw = find_bytes(message, tensor_field::kRawData);
  const bool varints = raw.empty() && typed.element == WireType::kVarint;
  const auto for_each_run = [&](const auto& visit) {
    if (!raw.empty()) return visit(raw);
    for (const Field& field : Fields(message)) {
      if (field.number == typed.number && !field.payload.empty()) {
        visit(field.packed(typed.element));
      }
    }
  };

  int64_t bytes = 0;
  for_each_run([&](Bytes run) {
    const auto ends_number = [](char byte) { return (byte & 0x80) == 0; };
    bytes += varints ? std::ranges::count_if(run, ends_number) * width : std::ssize(run);
  });
  if (bytes != shape.elements() * width) {
    fail("it holds ", bytes, " bytes of data, but ", dtype, " ", shape, " takes ",
         shape.elements() * width, ". Export the model again.");
  }

  Tensor tensor(dtype, shape);
  auto* to = static_cast<char*>(tensor.raw());
  for_each_run([&](Bytes run) {
    if (!varints) {
      to = std::ranges::copy(run, to).out;
      return;
    }
    while (!run.empty()) {
      std::uint64_t value = take_varint(run);
      if (dtype == DType::kBool) value = value != 0 ? 1 : 0;
      std::memcpy(to, &value, width);
      to += width;
    }
  });
  return tensor;
}

// The position of each value of a sparse tensor among the dense elements.
std::vector<int64_t> flat_indices(const Tensor& indices, int64_t count, const Shape& shape) {
  const bool is_flat = indices.shape() == Shape{count};
  if (!is_integer(indices.dtype()) || (!is_flat && indices.shape() != Shape{count, shape.rank()})) {
    fail("its sparse indices are ", indices.dtype(), " ", indices.shape(), ", for ", count,
         " values of shape ", shape, ". Export the model again.");
  }
  const Shape bounds = is_flat ? Shape{shape.elements()} : shape;
  const std::vector<int64_t> coordinates = to_ints(indices);
  std::vector<int64_t> flat(count);
  auto next = coordinates.begin();
  for (int64_t& position : flat) {
    for (const int64_t bound : bounds) {
      const int64_t index = *next++;
      if (index < 0 || index >= bound) {
        fail("the sparse index ", index, " is out of range for shape ", shape,
             ". Export the model again.");
      }
      position = position * bound + index;
    }
  }
  return flat;
}

}  // namespace

bool lacks_dtype(int64_t code) {
  return code > static_cast<int>(DType::kUint64) ||
         (code > 0 && size_of(static_cast<DType>(code)) == 0);
}

DType supported_dtype(int64_t code) {
  try {
    return dtype_from_onnx(code);
  } catch (const Error& error) {
    throw UnsupportedType(error.what());
  }
}

TensorHeader::TensorHeader(Bytes message) {
  for (const Field& field : Fields(message)) {
    if (field.number == tensor_field::kDims) field.append_integers(dims);
    if (field.number == tensor_field::kDataType) element_type = field.integer();
    if (field.number == tensor_field::kDataLocation) is_external = field.integer() == 1;
    if (field.number == tensor_field::kExternalData) external_entries.push_back(field.bytes());
    if (field.number == tensor_field::kSegment) {
      fail("it is stored in segments, which are not supported. Store it whole.");
    }
  }
}

bool TensorHeader::holds_nibbles() const {
  return !is_external && (element_type == kUint4Code || element_type == kInt4Code);
}

TensorReader::TensorReader(const std::filesystem::path& model_path, const Limits& limits)
    : limits_(limits), external_data_(model_path, limits) {}

Shape TensorReader::checked_shape(const std::vector<int64_t>& dims, DType dtype) const {
  const Shape shape(dims);
  const int64_t bytes = shape.elements() * size_of(dtype);
  if (bytes > limits_.max_tensor_bytes) {
    fail(dtype, " ", shape, " takes ", bytes, " bytes, and the limit is ", limits_.max_tensor_bytes,
         ". If you trust the model, raise the limit max_tensor_bytes.");
  }
  return shape;
}

Tensor TensorReader::dense(Bytes message) {
  const TensorHeader header(message);
  const DType dtype = supported_dtype(header.element_type);
  const Shape shape = checked_shape(header.dims, dtype);
  Tensor tensor = header.is_external ? external_data_.read(header.external_entries, dtype, shape)
                                     : decode(message, dtype, shape);
  if (dtype == DType::kBool) {
    // Any other byte would be undefined behaviour in a bool.
    for (auto& byte : std::span(static_cast<std::uint8_t*>(tensor.raw()), tensor.bytes())) {
      byte = byte != 0 ? 1 : 0;
    }
  }
  if (header.is_external) external_tensors_[message.data()] = tensor;
  return tensor;
}

Tensor TensorReader::widened(Bytes message) const {
  const TensorHeader header(message);
  const DType dtype = header.element_type == kInt4Code ? DType::kInt8 : DType::kUint8;
  const Shape shape = checked_shape(header.dims, dtype);
  const int64_t count = shape.elements();
  const Tensor pairs = decode(message, DType::kUint8, {count / 2 + count % 2});
  const auto* const from = pairs.data<std::uint8_t>();
  const int sign = dtype == DType::kInt8 ? 8 : 0;
  Tensor tensor(dtype, shape);
  auto* const to = static_cast<std::uint8_t*>(tensor.raw());
  for (int64_t i = 0; i < count; ++i)
    to[i] = static_cast<std::uint8_t>(((from[i / 2] >> i % 2 * 4 & 15) ^ sign) - sign);
  return tensor;
}

Tensor TensorReader::sparse(Bytes message) {
  std::vector<int64_t> dims;
  for (const Field& field : Fields(message)) {
    if (field.number == sparse_field::kDims) field.append_integers(dims);
  }
  const Tensor values = dense(find_bytes(message, sparse_field::kValues));
  const Shape shape = checked_shape(dims, values.dtype());
  const int64_t width = size_of(values.dtype());
  const int64_t count = values.elements();
  const std::vector<int64_t> positions =
      count == 0 ? std::vector<int64_t>()
                 : flat_indices(dense(find_bytes(message, sparse_field::kIndices)), count, shape);
  densified_bytes_ += shape.elements() * width;
  if (densified_bytes_ > limits_.max_tensor_bytes) {
    fail("the model's sparse tensors take more than ", limits_.max_tensor_bytes,
         " bytes when dense. If you trust the model, raise the limit max_tensor_bytes.");
  }
  Tensor tensor = Tensor::zeros(values.dtype(), shape);
  for (int64_t i = 0; i < count; ++i) {
    std::memcpy(static_cast<char*>(tensor.raw()) + positions[i] * width,
                static_cast<const char*>(values.raw()) + i * width, width);
  }
  return tensor;
}

}  // namespace recurra::onnx
