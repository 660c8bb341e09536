#pragma once

#include <array>
#include <optional>
#include <span>
#include <vector>

#include "base/dtype.h"
#include "training/block_set.h"
#include "training/update_rule.h"

namespace recurra {

/// Takes the gradients of each run, adds up those of one update, clips them, and updates the
/// weights in place. It owns the gradients' buffers, and knows where in them there are only zeros,
/// so that a large table costs what its rows in use do. That changes no result.
class Optimizer {
 public:
  /// What may change between any two steps.
  struct Plan {
    /// One for each weight.
    std::vector<UpdateRule> rules;
    /// For each clip set, the norm that its gradients are scaled down to; infinity for none.
    std::vector<double> max_norms;
    /// What is added to a norm before it is held against that.
    double norm_eps = 0;
    /// The loss has been multiplied by this, so the gradients are divided by it.
    double loss_scale = 1;
    /// Gradients that are not all finite change nothing.
    bool skips_non_finite = false;
  };

  /// What is remembered of one tensor between updates.
  struct State {
    int64_t steps = 0;
    /// SGD's velocity; Adam's mean, square and peak square; or RMSprop's velocity, square and mean.
    /// Undefined until first needed.
    std::array<Tensor, 3> moments;
    /// For float16 weights, the float32 values that they are rounded from.
    Tensor master;
  };

  /// The runs that have been added up for the next update.
  struct Pending {
    int64_t runs = 0;
    /// What their sum is to be divided by, unless it is 0.
    double terms = 0;
  };

  /// A run's part in an update.
  struct Share {
    /// The run's gradients are this times what the buffers hold.
    double scale = 1;
    /// The run's weight in the mean of all the update's runs. Without it they are summed.
    std::optional<double> terms = {};
    bool is_last = true;
  };

  struct Outcome {
    /// Of the update's gradients before clipping, or else of the run's. It is found only for a plan
    /// that skips or clips.
    double gradient_norm = 0;
    bool updated = false;
    bool skipped = false;
  };

  /// Shares the elements of `weights`, which are float16, float32 or float64. Those with the same
  /// number in `clip_sets`, which count from 0, have their gradients clipped together.
  Optimizer(std::vector<Tensor> weights, std::span<const int> clip_sets, int threads);

  /// Throws, and changes nothing, if the plan is incomplete or out of range. A weight whose rule is
  /// of another family than before starts afresh.
  void configure(Plan plan);
  const Plan& plan() const { return plan_; }

  int size() const { return static_cast<int>(slots_.size()); }
  const Tensor& weight(int index) const { return slots_.at(index).weight; }
  /// Makes a weight another tensor, of the same type and shape. Its state stays.
  void move_weight(int index, const Tensor& weight) { slots_.at(index).weight = weight; }
  /// Call after writing to the weights from outside, so that master copies follow.
  void weights_changed();
  const State& state(int index) const { return slots_.at(index).state; }
  /// Copies the moments, in their due type. Throws if they do not fit the weight.
  void set_state(int index, int64_t steps, std::span<const Tensor> moments);

  /// A weight's gradient from the last run, in the weight's type and shape. It starts as zeros.
  const Tensor& inbox(int index) const { return slots_[index].inbox; }
  /// The same, for a run to write whole.
  const Tensor& writable_inbox(int index);
  void clear_inbox(int index);
  /// Adds one of `rows` to the inbox of a float32 or float64 weight at each of `indices`, which
  /// count along its first axis as Gather's do.
  void add_rows(int index, const Tensor& indices, const Tensor& rows);
  /// Says which weights the runs from now on have gradients for; at first, all. The inboxes of the
  /// others hold zeros, and an update passes them by, as PyTorch does where `grad` is None.
  void set_reached(const std::vector<bool>& reached);
  /// The inboxes of float32 and float64 weights, as a few flat tensors to write to.
  std::span<const Tensor> flat_gradients();
  /// The Euclidean norm of those. Not finite if any element is not.
  double gradient_norm() const;

  /// Takes in the inboxes, whose contents are unspecified afterwards. After the last run of an
  /// update, updates every weight.
  Outcome step(const Share& share);
  /// Updates the weights from the runs so far, if there are any.
  Outcome flush();
  /// Forgets those runs.
  void discard() { pending_ = {}; }
  const Pending& pending() const { return pending_; }
  /// A weight's sum over the pending runs, of which there must be some. float32 for float16.
  Tensor pending_sum(int index) const { return part_of(sums_, slots_[index]); }
  Tensor writable_sum(int index);
  /// Takes up the pending runs of another optimizer. The caller then fills each `writable_sum`.
  void resume(const Pending& pending);

 private:
  struct Slot {
    Tensor weight;
    Tensor inbox;
    /// Where its gradient lies in `gradients_`, and its sum in `sums_`.
    int flat = 0;
    int64_t offset = 0;
    State state;
    /// Outside these, the gradient, the sum and the moments are zeros.
    BlockSet in_gradient, in_sum, in_moments;
    /// What the update under way sweeps.
    const BlockSet* swept = nullptr;
    bool is_reached = true;
    /// Whether the update under way takes it in.
    bool is_due = true;
  };

  static Tensor part_of(std::span<const Tensor> flats, const Slot& slot);
  const BlockSet& blocks_in(std::span<const Tensor> flats, const Slot& slot) const;
  /// Adds the inboxes to the sums, times a factor.
  void add_to_sums(double factor);
  /// Whether these gradients hold none for the weight.
  bool passes_by(std::span<const Tensor> flats, const Slot& slot) const;
  void make_sums();
  int update_threads() const;
  /// The squared norm of each clip set.
  std::vector<double> measure(std::span<const Tensor> flats) const;
  Outcome update(std::span<const Tensor> flats, double scale);
  /// `scales` has a factor for each clip set.
  void apply_rules(std::span<const Tensor> flats, std::span<const double> scales);

  std::vector<Slot> slots_;
  Plan plan_;
  /// A flat tensor for each pair of clip set and element type in use.
  std::vector<Tensor> gradients_, sums_;
  std::vector<int> set_of_flat_;
  int sets_ = 0;
  Pending pending_;
  int64_t elements_ = 0;
  int threads_;
};

}  // namespace recurra
