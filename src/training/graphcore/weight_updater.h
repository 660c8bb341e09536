#pragma once

#include <span>
#include <vector>

#include "training/graphcore/extra_updates.h"
#include "training/optimizer.h"

namespace recurra {

/// Sums the gradients of a batch, and updates the caller's weights in place.
class WeightUpdater {
 public:
  /// Weights with the same number in `groups` have their gradients clipped together. The numbers
  /// count from 0.
  WeightUpdater(const std::vector<Tensor>& weights, std::span<const int> groups, ExtraUpdate extra,
                int threads);

  int size() const { return static_cast<int>(slots_.size()); }
  const Tensor& weight(int index) const;
  /// One rule for each weight, and the largest gradient norm of each group. The loss is scaled up
  /// by `loss_scale`, and the gradients down again.
  void configure(std::vector<WeightRule> rules, std::vector<double> max_norms, double loss_scale);
  double loss_scale() const { return loss_scale_; }

  /// What is remembered of a weight between steps.
  const Optimizer::State& state(int index) const;
  /// Copies the moments, in their due type. Throws if they do not fit the weight.
  void set_state(int index, int64_t steps, std::span<const Tensor> moments);
  /// Call after writing to the weights from outside.
  void weights_changed();

  /// The memory for the gradient of a run. `first` tells whether the run begins a batch.
  void* place(int index, bool first);
  /// Takes in the gradients that were placed.
  void end_run(bool first);
  /// Updates the weights from the batch's gradients times `scale`.
  void update(double scale);

 private:
  struct Slot {
    int group;
    int index;
    Tensor scratch = {};
  };
  /// Whether the run writes straight to the optimizer's buffer.
  bool is_direct(const Slot& slot, bool first) const;

  std::vector<Optimizer> groups_;
  std::vector<Slot> slots_;
  ExtraUpdate extra_;
  std::vector<WeightRule> rules_;
  std::vector<double> max_norms_;
  double loss_scale_ = 1;
};

}  // namespace recurra
