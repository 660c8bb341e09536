#pragma once

#include <optional>
#include <vector>

#include "passes/fusion/fusion_graph.h"

namespace recurra {

/// The constant float32 weights and bias of a Conv or ConvTranspose, as linear ops fold into them.
class ConvWeights {
 public:
  /// Nothing unless the node is such an op, with weights that agree with each other.
  static std::optional<ConvWeights> of(const FusionGraph& graph, const Node& node);

  int rank() const { return w_.shape().rank(); }
  int64_t outputs() const { return std::ssize(bias_); }
  bool is_transposed() const { return transposed_; }
  /// One tap, and one group.
  bool mixes_channels_only() const;
  /// One number per output channel, if the value is a constant that broadcasts to just that.
  std::optional<std::vector<double>> per_channel(const FusionGraph& graph, ValueId value) const;

  /// Follows the convolution with y * factors + shifts, unless those are not all finite.
  bool fold_affine(const std::vector<double>& factors, const std::vector<double>& shifts);
  /// Follows it with a pointwise convolution, if the two as one take fewer multiply-adds.
  bool fold_pointwise(const ConvWeights& next);
  /// Hands the node its new weights, if anything was folded.
  void store(Graph& graph, Node& node) const;

 private:
  Tensor w_;
  std::vector<double> bias_;
  int64_t groups_ = 1;
  bool transposed_ = false;
  bool changed_ = false;
};

}  // namespace recurra
