// Trainer through the public API, and its kernels on whatever instruction set runs this.

#include "recurra/trainer.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <thread>
#include <vector>

#include "linear_model.h"
#include "ripple.h"
#include "scratch_folder.h"
#include "training/optimizer.h"

namespace recurra {
namespace {

// No size is a multiple of any vector's lanes.
constexpr int64_t kRows = 5;
constexpr int64_t kFeatures = 3;
constexpr int64_t kClasses = 37;

Trainer make_trainer(const TrainerOptions& options = {}, DType dtype = DType::kFloat32) {
  const std::string model = linear_model(dtype, {kFeatures, kClasses});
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

TEST(Trainer, SeveralLossesGiveTheirWeightedSum) {
  TrainerOptions huber;
  huber.loss = {.name = "huber", .delta = 0.25};
  TrainerOptions both;
  both.losses = {{"y", huber.loss, 3}, {"x", {.name = "quantile", .quantiles = {0.9}}, 0.5}};
  Target target;
  target.outputs["y"] = numbers();
  target.outputs["x"] = Tensor::zeros(DType::kFloat32, {kRows, kFeatures});
  double pinball = 0;
  for (const double x : to_doubles(inputs()["x"])) pinball += std::max(0.1 * x, -0.9 * x);

  Trainer trainer = make_trainer(both);
  const double alone = make_trainer(huber).evaluate(inputs(), numbers()).loss;
  EXPECT_NEAR(trainer.step(inputs(), target).loss, 3 * alone + 0.5 * pinball / (kRows * kFeatures),
              1e-6);
  EXPECT_EQ(trainer.guesses(), "");
  EXPECT_THROW(trainer.step(inputs(), numbers()), Error);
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
    Optimizer optimizer({weight}, std::vector{0}, 1);
    optimizer.configure(
        {.rules = {{{.learning_rate = 1e-4}}}, .max_norms = {INFINITY}, .skips_non_finite = true});
    std::vector<double> mean(kClasses);
    std::vector<double> square(kClasses);
    for (int step = 1; step <= 50; ++step) {
      const Tensor gradient = convert(ripple({kClasses}, 1, 0.01 * step), dtype);
      Optimizer::Outcome outcome;
      for (const bool is_last : {false, true}) {
        std::memcpy(optimizer.writable_inbox(0).raw(), gradient.raw(), gradient.bytes());
        outcome = optimizer.step({.scale = 0.5, .is_last = is_last});
        EXPECT_EQ(outcome.updated, is_last);
      }
      double squares = 0;
      for (int64_t at = 0; at < kClasses; ++at) {
        const double g = to_doubles(gradient)[at];
        squares += g * g;
        mean[at] = 0.9 * mean[at] + 0.1 * g;
        square[at] = 0.999 * square[at] + 0.001 * g * g;
        wanted.data<double>()[at] -= 1e-4 * mean[at] / (1 - std::pow(0.9, step)) /
                                     (std::sqrt(square[at] / (1 - std::pow(0.999, step))) + 1e-8);
      }
      EXPECT_NEAR(outcome.gradient_norm, std::sqrt(squares), 1e-5);
    }
    expect_near(weight, wanted, dtype == DType::kFloat16 ? 5e-4 : 2e-6);
  }
}

// The weight after each step on the gradients that a trainer finds for it, by the definitions.
std::vector<double> after_steps(const OptimizerOptions& o, int steps) {
  Trainer oracle = make_trainer({}, DType::kFloat64);
  std::vector<double> w = to_doubles(oracle.weights().at("W"));
  std::vector<double> mean(w.size()), square(w.size()), velocity(w.size()), direction(w.size());
  for (int step = 1; step <= steps; ++step) {
    const std::vector<double> g = to_doubles(oracle.gradients(inputs(), numbers()).at("W"));
    double weights = 0;
    double directions = 0;
    for (std::size_t at = 0; at < w.size(); ++at) {
      const bool is_lamb = o.kind == OptimizerKind::kLamb;
      const double kept_mean = is_lamb ? o.beta1 : o.alpha;
      const double kept_square = is_lamb ? o.beta2 : o.alpha;
      mean[at] = kept_mean * mean[at] + (1 - kept_mean) * g[at];
      square[at] = kept_square * square[at] + (1 - kept_square) * g[at] * g[at];
      if (is_lamb) {
        const double root = std::sqrt(square[at] / (1 - std::pow(o.beta2, step)));
        direction[at] =
            mean[at] / (1 - std::pow(o.beta1, step)) / (root + o.eps) + o.weight_decay * w[at];
      } else {
        const double root = std::sqrt(square[at] - mean[at] * mean[at]);
        direction[at] = velocity[at] = o.momentum * velocity[at] + g[at] / (root + o.eps);
      }
      weights += w[at] * w[at];
      directions += direction[at] * direction[at];
    }
    const double trust = o.kind == OptimizerKind::kLamb ? std::sqrt(weights / directions) : 1;
    for (std::size_t at = 0; at < w.size(); ++at) w[at] -= o.learning_rate * trust * direction[at];
    oracle.set_weights({{"W", Tensor::borrow({kFeatures, kClasses}, w.data())}});
  }
  return w;
}

TEST(Trainer, RmsPropAndLambFollowTheirDefinitionsInAGroupAndOverAccumulatedSteps) {
  using enum OptimizerKind;
  for (const OptimizerOptions& rule :
       {OptimizerOptions{.kind = kRmsProp, .momentum = 0.5, .eps = 1e-3, .centered = true},
        OptimizerOptions{.kind = kLamb, .weight_decay = 0.1, .eps = 1e-3}}) {
    TrainerOptions options = {.optimizer = rule, .accumulate = 2};
    options.optimizer.learning_rate = 7;
    options.optimizer.groups = {{.weights = {"W*"}, .learning_rate = rule.learning_rate}};
    Trainer trainer = make_trainer(options);
    for (int step = 1; step <= 9; ++step) {
      const StepResult result = trainer.step(inputs(), numbers());
      EXPECT_EQ(result.updated, step % 2 == 0);
      EXPECT_FALSE(result.skipped);
      EXPECT_EQ(trainer.pending_steps(), step % 2);
    }
    EXPECT_TRUE(trainer.flush());
    const std::vector<double> wanted = after_steps(rule, 5);
    expect_near(trainer.weights().at("W"), Tensor::borrow({kFeatures, kClasses}, wanted.data()),
                1e-6);
  }
}

TEST(Trainer, AHyperparameterOfAnotherOptimizerIsRefused) {
  using enum OptimizerKind;
  EXPECT_THROW(check_optimizer({.kind = kAdam, .centered = true}), Error);
  EXPECT_THROW(check_optimizer({.kind = kLamb, .amsgrad = true}), Error);
  EXPECT_THROW(check_optimizer({.kind = kRmsProp, .beta1 = 0.5}), Error);
  EXPECT_THROW(check_optimizer({.kind = kSgd, .groups = {{.weights = {"W"}, .eps = 1}}}), Error);
  EXPECT_NO_THROW(check_optimizer({.kind = kSgd, .beta1 = 0.5}));
  EXPECT_THROW(make_trainer({.accumulate = 0}), Error);
}

TEST(Trainer, GoesBackToASnapshot) {
  Trainer trainer = make_trainer();
  const std::string before = trainer.serialize();
  const Feeds snapshot = trainer.snapshot();
  trainer.step(inputs(), numbers());
  EXPECT_NE(trainer.serialize(), before);
  EXPECT_THROW(trainer.restore({{"V", numbers()}}), Error);
  trainer.restore(snapshot);
  EXPECT_EQ(trainer.serialize(), before);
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
  const ScratchFolder folder;
  const auto path = folder.path() / "trainer.onnx";
  shared.checkpoint(path, {{"note", numbers()}});
  Feeds attachments;
  Trainer resumed = Trainer::resume(path, {}, {}, &attachments);
  expect_near(attachments.at("note"), numbers(), 0);

  Trainer alone = make_trainer(options);
  const double first = alone.step(inputs(), numbers()).loss;
  for (int step = 0; step < 20; ++step) alone.step(inputs(), numbers());
  EXPECT_LT(resumed.step(inputs(), numbers()).loss, first);
  EXPECT_EQ(resumed.serialize(), alone.serialize());
}

}  // namespace
}  // namespace recurra
