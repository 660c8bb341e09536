#pragma once

#include <string>
#include <utility>

#include "onnx/field_numbers.h"
#include "onnx/message_builder.h"
#include "ripple.h"

namespace recurra {

/// A serialized model of y = op(x, W), where W is `ripple(shape, 1)`.
inline std::string linear_model(DType dtype, const Shape& shape, const char* op = "MatMul") {
  const auto text = [](int number, const char* value) {
    onnx::MessageBuilder part;
    part.add_text(number, value);
    return part;
  };
  onnx::MessageBuilder weight = text(onnx::tensor_field::kName, "W");
  for (const int64_t dim : shape) weight.add_integer(onnx::tensor_field::kDims, dim);
  weight.add_integer(onnx::tensor_field::kDataType, static_cast<int>(dtype));
  weight.add_elements(onnx::tensor_field::kRawData, convert(ripple(shape, 1), dtype));
  onnx::MessageBuilder node = text(onnx::node_field::kOpType, op);
  for (const char* input : {"x", "W"}) node.add_text(onnx::node_field::kInput, input);
  node.add_text(onnx::node_field::kOutput, "y");
  onnx::MessageBuilder element;
  element.add_integer(onnx::tensor_type_field::kElemType, static_cast<int>(dtype));
  onnx::MessageBuilder type;
  type.add_message(onnx::type_field::kTensorType, std::move(element));
  onnx::MessageBuilder input = text(onnx::value_info_field::kName, "x");
  input.add_message(onnx::value_info_field::kType, std::move(type));

  onnx::MessageBuilder graph;
  graph.add_message(onnx::graph_field::kNode, std::move(node));
  graph.add_message(onnx::graph_field::kInitializer, std::move(weight));
  graph.add_message(onnx::graph_field::kInput, std::move(input));
  graph.add_message(onnx::graph_field::kOutput, text(onnx::value_info_field::kName, "y"));
  onnx::MessageBuilder opset;
  opset.add_integer(onnx::opset_field::kVersion, 21);
  onnx::MessageBuilder model;
  model.add_integer(onnx::model_field::kIrVersion, 10);
  model.add_message(onnx::model_field::kOpsetImport, std::move(opset));
  model.add_message(onnx::model_field::kGraph, std::move(graph));
  std::string bytes;
  for (const onnx::Bytes piece : model.pieces()) bytes += piece;
  return bytes;
}

}  // namespace recurra
