#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "recurra/trainer.h"
#include "training/weights/weight_choice.h"

namespace recurra {

/// What is trained and what is not.
struct WeightSurvey {
  std::vector<TensorReport> tensors;
  /// As Trainer::guesses.
  std::string guesses;
};

WeightSurvey survey_weights(const Trainer& trainer);
/// For a Trainer with the default options, without the cost of making one.
WeightSurvey survey_weights(const std::filesystem::path& model, const Options& options);
WeightSurvey survey_weights(std::span<const std::byte> model, const Options& options);

}  // namespace recurra
