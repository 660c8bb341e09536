// Running by position and into the caller's memory, inspection, the profile and cancelling.

#include <gtest/gtest.h>

#include <atomic>
#include <string>
#include <thread>
#include <vector>

#include "call_counts.h"
#include "linear_model.h"
#include "recurra/recurra.h"
#include "session/session_impl.h"

namespace recurra {
namespace {

using Floats = std::vector<float>;

Floats floats_of(const Tensor& tensor) {
  return {tensor.data<float>(), tensor.data<float>() + tensor.elements()};
}

template <class Call>
void expect_error(const Call& call, const char* text) {
  try {
    call();
    ADD_FAILURE() << "nothing was thrown for: " << text;
  } catch (const Error& error) {
    EXPECT_NE(std::string(error.what()).find(text), std::string::npos) << error.what();
  }
}

// From a and b, both [2], to their difference and their sum.
Session sums_session() {
  Graph graph;
  for (const char* name : {"a", "b"}) {
    Value& value = graph.values[graph.inputs.emplace_back(graph.add_value(name))];
    value.declared_dtype = DType::kFloat32;
    value.declared_shape = std::vector{DeclaredDim{2}};
  }
  graph.outputs = {graph.add_node("Sub", graph.inputs), graph.add_node("Add", graph.inputs)};
  graph.values[graph.outputs[0]].name = "difference";
  graph.values[graph.outputs[1]].name = "sum";
  return Session(std::make_shared<Session::Impl>(std::move(graph), SessionOptions{{.threads = 1}}));
}

class PublicApi : public testing::Test {
 protected:
  Session session_ = sums_session();
  Floats a_ = {5, 7};
  Floats b_ = {1, 2};
  std::vector<Tensor> inputs_ = {Tensor::borrow({2}, a_.data()), Tensor::borrow({2}, b_.data())};
};

TEST_F(PublicApi, APositionalRunChecksAndConvertsItsInputs) {
  EXPECT_EQ(session_.input_index("b"), 1);
  EXPECT_EQ(session_.output_index("difference"), 0);
  EXPECT_EQ(floats_of(session_.run_positional(inputs_)[0]), (Floats{4, 5}));
  inputs_[1] = ints_tensor({3, 3});
  EXPECT_EQ(floats_of(session_.run_positional(inputs_)[1]), (Floats{8, 10}));

  expect_error([&] { session_.input_index("sum"); }, R"(Its inputs are: "a", "b")");
  expect_error([&] { session_.run_positional({inputs_.data(), 1}); }, "has 1 inputs");
  inputs_[1] = ints_tensor({3});
  expect_error([&] { session_.run_positional(inputs_); }, R"("b" has shape [1])");
  expect_error([&] { session_.run({}); }, R"("a" is missing)");
}

TEST_F(PublicApi, OutputsGoIntoTheCallersMemoryOrAreMade) {
  Floats memory = {-1, -1, -1, -1};
  Tensor outputs[] = {{}, Tensor::borrow({2}, &memory[1])};
  session_.run_into(inputs_, outputs);
  EXPECT_EQ(memory, (Floats{-1, 6, 9, -1}));
  EXPECT_EQ(floats_of(outputs[0]), (Floats{4, 5}));

  a_[0] = 0;
  const CallCounts before = call_counts();
  session_.run_into(inputs_, outputs);
  EXPECT_EQ(call_counts().allocations, before.allocations);
  EXPECT_EQ(floats_of(outputs[0]), (Floats{-1, 5}));
}

TEST_F(PublicApi, OutputsThatDoNotFitAreRefused) {
  const Tensor spare(DType::kFloat32, {2});
  const auto refuse = [&](std::vector<Tensor> outputs, const char* text) {
    const bool was_defined = outputs[0].defined();
    expect_error([&] { session_.run_into(inputs_, outputs); }, text);
    EXPECT_EQ(outputs[0].defined(), was_defined);
  };
  refuse({spare}, "has 1 outputs");
  refuse({{}, Tensor(DType::kFloat32, {3})}, R"("sum" is float32 of shape [2], but)");
  refuse({{}, Tensor(DType::kFloat64, {2})}, "is float64 of shape [2]");
  refuse({{}, Tensor::borrow(DType::kFloat32, {2}, nullptr)}, "no elements behind it");
  refuse({spare, spare}, "shares memory");
  refuse({spare, inputs_[1]}, "shares memory");
  EXPECT_EQ(floats_of(session_.run_positional(inputs_)[1]), (Floats{6, 9}));
}

TEST_F(PublicApi, AStreamStepsIntoTheCallersMemory) {
  Stream stream = session_.stream({.state = {{"sum", "b"}}});
  EXPECT_EQ(stream.input_index("a"), 0);
  expect_error([&] { stream.input_index("b"); }, "is state");
  const std::span chunk(inputs_.data(), 1);
  Tensor output;
  stream.step_into(chunk, {&output, 1});
  EXPECT_EQ(floats_of(output), a_);

  Tensor too_long(DType::kFloat32, {3});
  expect_error([&] { stream.step_into(chunk, {&too_long, 1}); }, "the tensor given for it");
  const CallCounts before = call_counts();
  stream.step_into(chunk, {&output, 1});
  EXPECT_EQ(call_counts(), before);
  EXPECT_EQ(floats_of(output), (Floats{0, 0}));
  EXPECT_EQ(floats_of(stream.get_state().at("b")), (Floats{10, 14}));
}

TEST(Inspect, DescribesAModelThatCannotRun) {
  const std::string model = linear_model(DType::kFloat64, {3, 5}, "Unheard");
  const ModelInfo info = inspect(std::as_bytes(std::span(model)));
  EXPECT_EQ(info.opsets.at(""), 21);
  EXPECT_EQ(info.inputs.at(0).name, "x");
  EXPECT_EQ(info.inputs.at(0).dtype, DType::kFloat64);
  EXPECT_EQ(info.outputs.at(0).name, "y");
  EXPECT_EQ(info.ops.at("Unheard"), 1);
  EXPECT_EQ(info.parameters, 15);
  EXPECT_EQ(info.constant_bytes, 120);
  EXPECT_EQ(info.missing_ops, std::vector<std::string>{"Unheard"});
  EXPECT_THROW(inspect(std::as_bytes(std::span(model).first(9))), Error);
  expect_error([] { inspect("no such file.onnx"); }, "no such file.onnx");
}

TEST(Inspect, AProfileNamesEachStep) {
  const std::string model = linear_model(DType::kFloat32, {30, 50});
  const Session session(std::as_bytes(std::span(model)));
  const Tensor x = ripple({40, 30}, 1);
  const Profile profile = session.profile({&x, 1});
  ASSERT_FALSE(profile.steps.empty());
  EXPECT_EQ(profile.steps.back().op_type, "MatMul");
  EXPECT_EQ(profile.steps.back().output_shape, (Shape{40, 50}));
  EXPECT_GT(profile.steps.back().seconds, 0);
  expect_error([&] { session.profile({}); }, "has 0 inputs");
}

// The product is large enough for the engine to look up from it.
class Cancelling : public testing::Test {
 protected:
  std::string model_ = linear_model(DType::kFloat32, {512, 512});
  Session session_{std::as_bytes(std::span(model_))};
  Feeds feeds_ = {{"x", ripple({512, 512}, 1)}};
  std::atomic<bool> requested_ = false;
};

TEST_F(Cancelling, AnotherThreadEndsTheCallsOfAScopeAndNoOthers) {
  const Floats wanted = floats_of(session_.run(feeds_)[0]);
  std::jthread worker([&] {
    const CancelScope scope(requested_);
    const std::atomic<bool> never = false;
    const CancelScope inner(never);
    const auto run_long = [&] {
      for (int call = 0; call < 10'000; ++call) session_.run(feeds_);
    };
    EXPECT_THROW(run_long(), Cancelled);
  });
  requested_ = true;
  EXPECT_EQ(floats_of(session_.run(feeds_)[0]), wanted);
  worker.join();
  EXPECT_EQ(floats_of(session_.run(feeds_)[0]), wanted);
}

TEST_F(Cancelling, ACancelledStepChangesNothing) {
  Trainer trainer(std::as_bytes(std::span(model_)), {.accumulate = 2});
  Trainer undisturbed(std::as_bytes(std::span(model_)), {.accumulate = 2});
  const Tensor target = ripple({512, 512}, 1, 1);
  for (int step = 0; step < 2; ++step) {
    {
      const CancelScope scope(requested_);
      requested_ = true;
      EXPECT_THROW(trainer.step(feeds_, target), Cancelled);
    }
    trainer.step(feeds_, target);
    undisturbed.step(feeds_, target);
  }
  EXPECT_EQ(trainer.steps(), 2);
  EXPECT_EQ(trainer.serialize(), undisturbed.serialize());
}

TEST_F(Cancelling, WhatAPollThrowsReachesTheCaller) {
  struct Stop {};
  const CancelScope scope([] { throw Stop(); });
  const auto run_long = [&] {
    for (int call = 0; call < 10'000; ++call) session_.run(feeds_);
  };
  EXPECT_THROW(run_long(), Stop);
}

}  // namespace
}  // namespace recurra
