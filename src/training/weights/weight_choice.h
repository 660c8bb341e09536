#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "recurra/trainer.h"
#include "training/weights/exporter_edits.h"
#include "training/weights/weight_uses.h"

namespace recurra {

struct WeightCandidates {
  const Graph& graph;
  ValueId judged;
  const std::map<std::string, FloatConstant>& constants;
  const FoldedCopies& copies;
  std::function<bool(const std::string&)> can_save;
};

/// The constants to train, sorted by name: what `options.trainable` gives, or else the weights that
/// the judged value depends on, less `options.frozen`. Throws if a name or pattern finds nothing.
std::vector<std::string> choose_weights(const WeightCandidates& candidates,
                                        const TrainerOptions& options);

}  // namespace recurra
