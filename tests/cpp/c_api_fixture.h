#pragma once

// A model, and handles to it, for the tests of the C API.

#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "onnx/field_numbers.h"
#include "onnx/message_builder.h"
#include "recurra/c_api.h"

#define EXPECT_OK(call) EXPECT_EQ(call, RECURRA_OK) << recurra_last_error()

/// The call gives the status, and a message that holds the words.
#define EXPECT_REFUSED(status, call, words)                                 \
  do {                                                                      \
    EXPECT_EQ(call, status);                                                \
    EXPECT_PRED_FORMAT2(testing::IsSubstring, words, recurra_last_error()); \
  } while (false)

namespace recurra {

using Floats = std::vector<float>;

/// Takes x and h of [rows, 2], and gives y = x W + h, and the same as `next`. W is [[1, 2], [3,
/// 4]].
inline std::string running_sum_model() {
  using onnx::MessageBuilder;
  const auto text = [](int number, const char* value) {
    MessageBuilder part;
    part.add_text(number, value);
    return part;
  };
  const auto holding = [](int number, MessageBuilder inner) {
    MessageBuilder outer;
    outer.add_message(number, std::move(inner));
    return outer;
  };
  MessageBuilder graph;
  const auto add_node = [&](const char* op, std::vector<const char*> inputs, const char* output) {
    MessageBuilder node = text(onnx::node_field::kOpType, op);
    for (const char* input : inputs) node.add_text(onnx::node_field::kInput, input);
    node.add_text(onnx::node_field::kOutput, output);
    graph.add_message(onnx::graph_field::kNode, std::move(node));
  };
  const auto add_port = [&](int side, const char* name) {
    MessageBuilder width;
    width.add_integer(onnx::dim_field::kValue, 2);
    MessageBuilder shape = holding(onnx::shape_field::kDim, text(onnx::dim_field::kParam, "rows"));
    shape.add_message(onnx::shape_field::kDim, std::move(width));
    MessageBuilder tensor = holding(onnx::tensor_type_field::kShape, std::move(shape));
    tensor.add_integer(onnx::tensor_type_field::kElemType, RECURRA_FLOAT32);
    MessageBuilder port = text(onnx::value_info_field::kName, name);
    port.add_message(onnx::value_info_field::kType,
                     holding(onnx::type_field::kTensorType, std::move(tensor)));
    graph.add_message(side, std::move(port));
  };
  static constexpr float kW[] = {1, 2, 3, 4};
  MessageBuilder weight = text(onnx::tensor_field::kName, "W");
  for (int axis = 0; axis < 2; ++axis) weight.add_integer(onnx::tensor_field::kDims, 2);
  weight.add_integer(onnx::tensor_field::kDataType, RECURRA_FLOAT32);
  weight.add_elements(onnx::tensor_field::kRawData, Tensor::borrow({2, 2}, kW));
  graph.add_message(onnx::graph_field::kInitializer, std::move(weight));
  add_node("MatMul", {"x", "W"}, "product");
  add_node("Add", {"product", "h"}, "y");
  add_node("Identity", {"y"}, "next");
  for (const char* name : {"x", "h"}) add_port(onnx::graph_field::kInput, name);
  for (const char* name : {"y", "next"}) add_port(onnx::graph_field::kOutput, name);

  MessageBuilder opset;
  opset.add_integer(onnx::opset_field::kVersion, 21);
  MessageBuilder entry = text(onnx::entry_field::kKey, "rate");
  entry.add_text(onnx::entry_field::kValue, "16000");
  MessageBuilder model = holding(onnx::model_field::kGraph, std::move(graph));
  model.add_integer(onnx::model_field::kIrVersion, 10);
  model.add_message(onnx::model_field::kOpsetImport, std::move(opset));
  model.add_message(onnx::model_field::kMetadataProps, std::move(entry));
  std::string bytes;
  for (const onnx::Bytes piece : model.pieces()) bytes += piece;
  return bytes;
}

/// The numbers as a tensor of [rows, 2].
inline recurra_tensor rows_of(Floats& numbers, const char* name = nullptr) {
  const std::size_t bytes = numbers.size() * sizeof(float);
  return {name, numbers.data(), bytes, RECURRA_FLOAT32, 2, {std::ssize(numbers) / 2, 2}};
}

inline Floats numbers_of(const recurra_tensor& tensor) {
  const auto* const first = static_cast<const float*>(tensor.data);
  return {first, first + tensor.bytes / sizeof(float)};
}

class CApi : public testing::Test {
 protected:
  CApi() {
    recurra_options options;
    EXPECT_OK(recurra_options_init(&options, sizeof options));
    options.threads = 1;
    EXPECT_OK(recurra_session_from_bytes(model.data(), model.size(), &options, &session));
    EXPECT_OK(recurra_stream_options_init(&carrying, sizeof carrying));
    carrying.state = &pair;
    carrying.state_count = 1;
    EXPECT_OK(recurra_stream_create(session, &carrying, &stream));
    EXPECT_OK(recurra_pool_create(session, &carrying, &pool));
    EXPECT_OK(recurra_trainer_from_bytes(model.data(), model.size(), nullptr, &trainer));
  }
  ~CApi() override {
    recurra_session_free(session);
    recurra_stream_free(stream);
    recurra_pool_free(pool);
    recurra_trainer_free(trainer);
  }

  Floats step(Floats numbers) const {
    Floats result(numbers.size());
    const recurra_tensor input = rows_of(numbers), output = rows_of(result);
    EXPECT_OK(recurra_stream_step_into(stream, &input, 1, &output, 1));
    return result;
  }

  std::string model = running_sum_model();
  recurra_state_pair pair = {"next", "h"};
  recurra_stream_options carrying;
  recurra_session* session = nullptr;
  recurra_stream* stream = nullptr;
  recurra_pool* pool = nullptr;
  recurra_trainer* trainer = nullptr;
  // One row, for which y is [11, 22].
  Floats x = {1, 0}, h = {10, 20}, y = {0, 0}, next = {0, 0};
  recurra_tensor inputs[2] = {rows_of(x), rows_of(h)};
  recurra_tensor outputs[2] = {rows_of(y), rows_of(next)};
};

}  // namespace recurra
