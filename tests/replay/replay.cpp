// Runs and trains the models that write_cases.py left in a folder, and checks PyTorch's answers.

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <filesystem>

#include "base/error.h"
#include "kernels/isa.h"
#include "onnx/model.h"
#include "recurra/recurra.h"

namespace recurra {
namespace {

// The project's bounds for float32, relative to the tensor's largest value.
constexpr double kOutputTolerance = 1e-5;
constexpr double kGradientTolerance = 1e-4;

void check(const char* what, const Tensor& got, const Tensor& wanted, double tolerance) {
  if (got.shape() != wanted.shape()) fail(what, " is ", got.shape(), ", not ", wanted.shape());
  const std::span answers(wanted.data<double>(), wanted.elements());
  double largest = 0;
  for (const double answer : answers) largest = std::max(largest, std::abs(answer));
  for (std::size_t index = 0; index < answers.size(); ++index) {
    const double value = got.data<float>()[index];
    if (!(std::abs(value - answers[index]) <= tolerance * largest)) {
      fail(what, "[", index, "] is ", value, ", not ", answers[index]);
    }
  }
}

void replay(const std::filesystem::path& model) {
  const Model answers = read_model(std::filesystem::path(model).replace_extension("answers"), {});
  const auto array = [&](const char* name) {
    return *answers.graph.constant(answers.graph.find_value(name));
  };
  const Feeds feeds = {{"x", array("x")}};
  check("y", Session(model).run(feeds)[0], array("y"), kOutputTolerance);

  TrainerOptions options;
  options.loss.name = answers.metadata.at("loss");
  options.optimizer.learning_rate = 0.01;
  if (answers.metadata.at("optimizer") == "sgd") options.optimizer.kind = OptimizerKind::kSgd;
  options.trainable.emplace();
  for (const auto& [name, value] : answers.metadata) {
    if (value == "trained") options.trainable->push_back(name);
  }
  Trainer trainer(model, options);
  const Target target = array("target");
  check("dx", trainer.gradients(feeds, target, {"x"}).at("x"), array("dx"), kGradientTolerance);
  const Tensor losses(DType::kFloat32, array("losses").shape());
  for (float& loss : std::span(losses.data<float>(), losses.elements())) {
    loss = static_cast<float>(trainer.step(feeds, target).loss);
  }
  check("losses", losses, array("losses"), kGradientTolerance);
}

}  // namespace
}  // namespace recurra

int main(int count, char** arguments) {
  if (count != 2) {
    std::puts("usage: recurra_replay FOLDER");
    return 2;
  }
  int passed = 0;
  int failed = 0;
  for (const auto& file : std::filesystem::directory_iterator(arguments[1])) {
    if (file.path().extension() != ".onnx") continue;
    try {
      recurra::replay(file.path());
      ++passed;
    } catch (const recurra::Error& error) {
      std::printf("%s: %s\n", file.path().stem().string().c_str(), error.what());
      ++failed;
    }
  }
  std::printf("%s: %d passed, %d failed\n", name_of(recurra::active_isa()), passed, failed);
  return failed == 0 && passed > 0 ? 0 : 1;
}
