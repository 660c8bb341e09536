#pragma once

#include <optional>
#include <vector>

#include "kernels/convolution.h"
#include "passes/fusion/conv_weights.h"

namespace recurra {

struct MatchedActivation {
  ConvActivation activation;
  /// The nodes that spell it out; the last gives its result.
  std::vector<const Node*> nodes;
  /// One per channel, for kLeaky.
  std::vector<double> slopes = {};
};

/// The activation that alone reads `x`, a convolution's result, if the kernels can apply it.
std::optional<MatchedActivation> match_activation(const FusionGraph& graph, ValueId x,
                                                  const ConvWeights& weights);

}  // namespace recurra
