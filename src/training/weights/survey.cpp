#include "training/weights/survey.h"

#include <utility>

#include "session/loading.h"
#include "training/trainer_impl.h"

namespace recurra {
namespace {

template <class Source>
WeightSurvey survey_source(const Source& source, const Options& options) {
  const Loading loading(options.limits);
  Model model = read_model(source, options.limits, ReadFor::kSaving);
  WeightSurvey survey;
  loading.compile(model, [&] {
    const TrainableModel trainable(std::move(model), {options}, nullptr);
    survey = {trainable.report(), trainable.guesses()};
  });
  return survey;
}

}  // namespace

WeightSurvey survey_weights(const Trainer& trainer) {
  return {trainer.impl().model.report(), trainer.guesses()};
}

WeightSurvey survey_weights(const std::filesystem::path& model, const Options& options) {
  return survey_source(model, options);
}

WeightSurvey survey_weights(std::span<const std::byte> model, const Options& options) {
  return survey_source(model, options);
}

}  // namespace recurra
