#pragma once

#include <array>
#include <span>
#include <vector>

#include "base/dtype.h"
#include "recurra/optimizer.h"

namespace recurra {

/// How one tensor is updated: PyTorch's rules, and the ways in which other frameworks differ.
struct UpdateRule : OptimizerOptions {
  /// SGD's velocity starts from zero, rather than from the first gradient.
  bool dampen_first_step = false;
  /// Adam divides its moments by 1 - beta^step.
  bool bias_correction = true;
};

/// Throws, naming the hyperparameter, if one is out of range.
void check_optimizer(const OptimizerOptions& options);

/// Updates weights in place, in one pass over memory. It owns their gradients' buffers.
class Optimizer {
 public:
  /// What is remembered of one tensor between steps.
  struct State {
    int64_t steps = 0;
    /// SGD's velocity, or Adam's mean, square and peak square. Undefined until first needed.
    std::array<Tensor, 3> moments;
    /// For float16 weights, the float32 values that they are rounded from.
    Tensor master;
  };

  /// Shares the elements of `weights`, which are float16, float32 or float64.
  Optimizer(std::vector<Tensor> weights, const UpdateRule& rule, int threads);

  int size() const { return static_cast<int>(slots_.size()); }
  const Tensor& weight(int index) const { return slots_[index].weight; }
  /// Call after writing to the weights from outside, so that master copies follow.
  void weights_changed();

  /// May be called between any two steps. Throws if the rule is out of range.
  void set_rule(int index, const UpdateRule& rule);
  State& state(int index) { return slots_[index].state; }
  const State& state(int index) const { return slots_[index].state; }

  /// The buffer that `step` reads, of the weight's shape and type (float32 for float16). It starts
  /// as zeros; write to it, or use `accumulate`.
  const Tensor& gradient(int index) const { return slots_[index].gradient; }
  /// The memory of all gradients, as one flat tensor for each element type in use.
  std::span<const Tensor> flat_gradients() const { return flat_gradients_; }
  void zero_gradients();
  /// Adds a tensor of any float type to a gradient.
  void accumulate(int index, const Tensor& gradient);
  /// The Euclidean norm of all gradients together. Not finite if any element is not.
  double gradient_norm() const;

  /// Updates every weight from `gradient_scale` times its gradient, which is left as it is.
  void step(double gradient_scale = 1);

 private:
  struct Slot {
    Tensor weight;
    Tensor gradient;
    UpdateRule rule;
    State state;
  };

  template <class T>
  static void update(const Slot& slot, double gradient_scale, int64_t begin, int64_t end);

  std::vector<Slot> slots_;
  std::vector<Tensor> flat_gradients_;
  int64_t elements_ = 0;
  int threads_;
};

}  // namespace recurra
