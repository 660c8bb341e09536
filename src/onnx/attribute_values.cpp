#include "onnx/attribute_values.h"

#include <cstring>

namespace recurra::onnx {
namespace {

// An absent field has its default, as writers of proto3 leave out zeros.
template <class T, class Read>
T collect(const AttributeProto& attribute, int number, const Read& read) {
  T value{};
  for (const Field& field : Fields(attribute.message)) {
    if (field.number == number) read(field, value);
  }
  return value;
}

void append_floats(const Field& field, std::vector<double>& values) {
  const Bytes run = field.packed(WireType::kFixed32);
  for (std::size_t at = 0; at < run.size(); at += sizeof(float)) {
    float value = 0;
    std::memcpy(&value, &run[at], sizeof value);
    values.push_back(value);
  }
}

}  // namespace

Attribute decode_attribute(const AttributeProto& attribute, TensorReader& tensors) {
  switch (attribute.type) {
    case AttributeType::kFloat:
      return collect<double>(attribute, attribute_field::kFloat,
                             [](const Field& field, double& value) { value = field.real(); });
    case AttributeType::kInt:
      return collect<int64_t>(attribute, attribute_field::kInt,
                              [](const Field& field, int64_t& value) { value = field.integer(); });
    case AttributeType::kString:
      return std::string(find_bytes(attribute.message, attribute_field::kString));
    case AttributeType::kFloats:
      return collect<std::vector<double>>(attribute, attribute_field::kFloats, append_floats);
    case AttributeType::kInts:
      return collect<std::vector<int64_t>>(
          attribute, attribute_field::kInts,
          [](const Field& field, auto& values) { field.append_integers(values); });
    case AttributeType::kStrings:
      return collect<std::vector<std::string>>(
          attribute, attribute_field::kStrings,
          [](const Field& field, auto& values) { values.emplace_back(field.bytes()); });
    case AttributeType::kTensor:
      return tensors.dense(find_bytes(attribute.message, attribute_field::kTensor));
    case AttributeType::kSparseTensor:
      return tensors.sparse(find_bytes(attribute.message, attribute_field::kSparseTensor));
    case AttributeType::kOther:
      // Such attributes belong to ops that the engine lacks, and those are reported together.
      return std::string("<an attribute of an unsupported type>");
    default:
      fail("it has no type. Export the model again.");
  }
}

Tensor constant_value(Bytes attribute_name, const Attribute& value) {
  if (attribute_name == "value_string" || attribute_name == "value_strings") {
    constexpr int kStringType = 8;
    supported_dtype(kStringType);
  }
  if (const auto* tensor = std::get_if<Tensor>(&value)) {
    if (attribute_name == "value" || attribute_name == "sparse_value") return *tensor;
  } else if (const auto* real = std::get_if<double>(&value)) {
    if (attribute_name == "value_float") return scalar_tensor(*real, DType::kFloat32);
  } else if (const auto* integer = std::get_if<int64_t>(&value)) {
    if (attribute_name == "value_int") return Tensor::borrow({}, integer).clone();
  } else if (const auto* integers = std::get_if<std::vector<int64_t>>(&value)) {
    if (attribute_name == "value_ints") return ints_tensor(*integers);
  } else if (const auto* reals = std::get_if<std::vector<double>>(&value)) {
    if (attribute_name == "value_floats") {
      return convert(Tensor::borrow({std::ssize(*reals)}, reals->data()), DType::kFloat32);
    }
  }
  fail("the attribute ", quote(attribute_name),
       " is unknown or has the wrong type. Export the model again.");
}

}  // namespace recurra::onnx
