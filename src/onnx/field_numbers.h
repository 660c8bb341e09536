#pragma once

// The field numbers of onnx.proto, one namespace for each message.
namespace recurra::onnx {

namespace model_field {
inline constexpr int kIrVersion = 1;
inline constexpr int kProducerName = 2;
inline constexpr int kProducerVersion = 3;
inline constexpr int kDomain = 4;
inline constexpr int kModelVersion = 5;
inline constexpr int kDocString = 6;
inline constexpr int kGraph = 7;
inline constexpr int kOpsetImport = 8;
inline constexpr int kMetadataProps = 14;
inline constexpr int kFunctions = 25;
}  // namespace model_field

namespace opset_field {
inline constexpr int kDomain = 1;
inline constexpr int kVersion = 2;
}  // namespace opset_field

namespace entry_field {
inline constexpr int kKey = 1;
inline constexpr int kValue = 2;
}  // namespace entry_field

namespace graph_field {
inline constexpr int kNode = 1;
inline constexpr int kName = 2;
inline constexpr int kInitializer = 5;
inline constexpr int kDocString = 10;
inline constexpr int kInput = 11;
inline constexpr int kOutput = 12;
inline constexpr int kValueInfo = 13;
inline constexpr int kSparseInitializer = 15;
inline constexpr int kMetadataProps = 16;
}  // namespace graph_field

namespace function_field {
inline constexpr int kName = 1;
inline constexpr int kInput = 4;
inline constexpr int kOutput = 5;
inline constexpr int kAttribute = 6;
inline constexpr int kNode = 7;
inline constexpr int kOpsetImport = 9;
inline constexpr int kDomain = 10;
inline constexpr int kAttributeProto = 11;
inline constexpr int kOverload = 13;
}  // namespace function_field

namespace node_field {
inline constexpr int kInput = 1;
inline constexpr int kOutput = 2;
inline constexpr int kName = 3;
inline constexpr int kOpType = 4;
inline constexpr int kAttribute = 5;
inline constexpr int kDomain = 7;
inline constexpr int kOverload = 8;
inline constexpr int kMetadataProps = 9;
}  // namespace node_field

namespace attribute_field {
inline constexpr int kName = 1;
inline constexpr int kFloat = 2;
inline constexpr int kInt = 3;
inline constexpr int kString = 4;
inline constexpr int kTensor = 5;
inline constexpr int kGraph = 6;
inline constexpr int kFloats = 7;
inline constexpr int kInts = 8;
inline constexpr int kStrings = 9;
inline constexpr int kType = 20;
inline constexpr int kRefAttrName = 21;
inline constexpr int kSparseTensor = 22;
}  // namespace attribute_field

namespace tensor_field {
inline constexpr int kDims = 1;
inline constexpr int kDataType = 2;
inline constexpr int kSegment = 3;
inline constexpr int kFloatData = 4;
inline constexpr int kInt32Data = 5;
inline constexpr int kInt64Data = 7;
inline constexpr int kName = 8;
inline constexpr int kRawData = 9;
inline constexpr int kDoubleData = 10;
inline constexpr int kUint64Data = 11;
inline constexpr int kExternalData = 13;
inline constexpr int kDataLocation = 14;
}  // namespace tensor_field

namespace sparse_field {
inline constexpr int kValues = 1;
inline constexpr int kIndices = 2;
inline constexpr int kDims = 3;
}  // namespace sparse_field

namespace value_info_field {
inline constexpr int kName = 1;
inline constexpr int kType = 2;
inline constexpr int kMetadataProps = 4;
}  // namespace value_info_field

namespace type_field {
inline constexpr int kTensorType = 1;
inline constexpr int kOptionalType = 9;
}  // namespace type_field

namespace optional_type_field {
inline constexpr int kElemType = 1;
}  // namespace optional_type_field

namespace tensor_type_field {
inline constexpr int kElemType = 1;
inline constexpr int kShape = 2;
}  // namespace tensor_type_field

namespace shape_field {
inline constexpr int kDim = 1;
}  // namespace shape_field

namespace dim_field {
inline constexpr int kValue = 1;
inline constexpr int kParam = 2;
}  // namespace dim_field

/// AttributeProto.AttributeType.
enum class AttributeType : unsigned char {
  kUndefined = 0,
  kFloat = 1,
  kInt = 2,
  kString = 3,
  kTensor = 4,
  kGraph = 5,
  kFloats = 6,
  kInts = 7,
  kStrings = 8,
  kSparseTensor = 11,
  /// Any of those that no op of the engine takes.
  kOther = 255,
};

}  // namespace recurra::onnx
