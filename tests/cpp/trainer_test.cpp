// Trainer through the public API, and its kernels on whatever instruction set runs this.

#include "recurra/trainer.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <cmath>
#include <filesystem>
#include <thread>
#include <vector>

#include "onnx/field_numbers.h"
#include "onnx/message_builder.h"
#include "ripple.h"
#include "training/optimizer.h"

namespace recurra {
namespace {

// No size is a multiple of any vector's lanes.
constexpr int64_t kRows = 5;
constexpr int64_t kFeatures = 3;
constexpr int64_t kClasses = 37;

// y = x W
std::string linear_model(DType dtype) {
  const auto text = [](int number, const char* value) {
    onnx::MessageBuilder part;
    part.add_text(number, value);
    return part;
  };
  onnx::MessageBuilder weight = text(onnx::tensor_field::kName, "W");
  for (const int64_t dim : {kFeatures, kClasses})
    weight.add_integer(onnx::tensor_field::kDims, dim);
  weight.add_integer(onnx::tensor_field::kDataType, static_cast<int>(dtype));
  weight.add_elements(onnx::tensor_field::kRawData,
                      convert(ripple({kFeatures, kClasses}, 1), dtype));
  onnx::MessageBuilder node = text(onnx::node_field::kOpType, "MatMul");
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

Trainer make_trainer(const TrainerOptions& options = {}, DType dtype = DType::kFloat32) {
  const std::string model = linear_model(dtype);
  return Trainer(std::as_bytes(std::span(model)), options);
}

Feeds inputs() { return {{"x", ripple({kRows, kFeatures}, 1, 1)}}; }
Tensor numbers() { return ripple({kRows, kClasses}, 1, 2); }

void expect_near(const Tensor& got, const Tensor& wanted, double tolerance) {
  const std::vector<double> values = to_doubles(got);
  const std::vector<double> wanted_values = to_doubles(wanted);
  ASSERT_EQ(values.size(), wanted_values.size());
  for (std::size_t at = 0; at < values.size(); ++at) {
    EXPECT_NEAR(values[at], wanted_values[at], tolerance) << "at " << at;
  }
}

TEST(Trainer, VectorLossesAgreeWithTheScalarFloat64Ones) {
  for (const char* loss : {"mse", "cross_entropy"}) {
    TrainerOptions options;
    options.loss.name = loss;
    const Tensor target =
        options.loss.name == "mse" ? numbers() : ints_tensor({0, 36, -100, 7, 32});
    Trainer single = make_trainer(options);
    Trainer exact = make_trainer(options, DType::kFloat64);
    EXPECT_NEAR(single.evaluate(inputs(), target).loss, exact.evaluate(inputs(), target).loss,
                1e-6);
    expect_near(single.gradients(inputs(), target).at("W"),
                exact.gradients(inputs(), target).at("W"), 1e-6);
  }
}

TEST(Optimizer, AdamFollowsItsDefinitionInEveryElementType) {
  for (const DType dtype : {DType::kFloat16, DType::kFloat32, DType::kFloat64}) {
    const Tensor weight = convert(ripple({kClasses}, 1), dtype);
    const Tensor wanted = convert(weight, DType::kFloat64).clone();
    // Each update is too small for float16 to hold, so only a master copy can add them up.
    const UpdateRule rule = {{.learning_rate = 1e-4}};
    Optimizer optimizer({weight}, rule, 1);
    std::vector<double> mean(kClasses);
    std::vector<double> square(kClasses);
    for (int step = 1; step <= 50; ++step) {
      const Tensor gradient = ripple({kClasses}, 1, 0.01 * step);
      optimizer.zero_gradients();
      for (int part = 0; part < 2; ++part) optimizer.accumulate(0, gradient);
      optimizer.step(0.5);
      double squares = 0;
      for (int64_t at = 0; at < kClasses; ++at) {
        const double g = gradient.data<float>()[at];
        squares += g * g;
        mean[at] = 0.9 * mean[at] + 0.1 * g;
        square[at] = 0.999 * square[at] + 0.001 * g * g;
        wanted.data<double>()[at] -= 1e-4 * mean[at] / (1 - std::pow(0.9, step)) /
                                     (std::sqrt(square[at] / (1 - std::pow(0.999, step))) + 1e-8);
      }
      EXPECT_NEAR(optimizer.gradient_norm(), 2 * std::sqrt(squares), 1e-5);
    }
    expect_near(weight, wanted, dtype == DType::kFloat16 ? 5e-4 : 2e-6);
  }
}

TEST(Trainer, ThreadsTakeTurnsAndACheckpointGoesOnFromThem) {
  const TrainerOptions options = {.optimizer = {.kind = OptimizerKind::kSgd, .momentum = 0.9}};
  Trainer shared = make_trainer(options);
  {
    const auto train = [&] {
      for (int step = 0; step < 10; ++step) EXPECT_TRUE(shared.step(inputs(), numbers()).updated);
    };
    const std::jthread other(train);
    train();
  }
  const auto path = std::filesystem::temp_directory_path() / message("trainer-", getpid(), ".onnx");
  shared.checkpoint(path, {{"note", numbers()}});
  Feeds attachments;
  Trainer resumed = Trainer::resume(path, {}, {}, &attachments);
  std::filesystem::remove(path);
  expect_near(attachments.at("note"), numbers(), 0);

  Trainer alone = make_trainer(options);
  const double first = alone.step(inputs(), numbers()).loss;
  for (int step = 0; step < 20; ++step) alone.step(inputs(), numbers());
  EXPECT_LT(resumed.step(inputs(), numbers()).loss, first);
  EXPECT_EQ(resumed.serialize(), alone.serialize());
}

}  // namespace
}  // namespace recurra
