#pragma once

#include <functional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "recurra/trainer.h"
#include "training/weights/guesses.h"
#include "training/weights/ties.h"
#include "training/weights/weight_uses.h"

namespace recurra {

/// One of a file's tensors, for a report.
struct TensorReport {
  std::string name;
  Shape shape;
  /// The module's parameters that it holds, where it has another name.
  std::vector<std::string> parameters;
  /// Why it is not trained; empty if it is.
  std::string reason;
};

/// The names and patterns of the options, over the constants of one model.
class WeightNames {
 public:
  WeightNames(const FloatConstants& constants, const Ties& ties, const Provenance& provenance)
      : constants_(&constants), ties_(&ties), provenance_(&provenance) {}

  /// The constant of this name, or else those of `among` that match it, by their own names or by
  /// those of the parameters that they hold. Throws if there is none.
  std::set<std::string> resolve(const std::string& pattern, const std::set<std::string>& among,
                                const char* option) const;
  std::vector<std::string> parameters_in(const std::string& name) const;

 private:
  bool matches(const std::string& pattern, const std::string& name) const;

  const FloatConstants* constants_;
  const Ties* ties_;
  const Provenance* provenance_;
};

struct WeightCandidates {
  const Graph& graph;
  std::span<const ValueId> judged;
  const FloatConstants& constants;
  const Ties& ties;
  const Provenance& provenance;
  std::function<bool(const std::string&)> can_save;
};

struct WeightChoice {
  /// Sorted.
  std::vector<std::string> names;
  std::vector<TensorReport> report;
};

/// The constants to train: what `options.trainable` gives, or else the weights that the judged
/// values depend on, less `options.frozen`. Adds to `guesses` what those options leave open.
WeightChoice choose_weights(const WeightCandidates& candidates, const TrainerOptions& options,
                            Guesses& guesses);

}  // namespace recurra
