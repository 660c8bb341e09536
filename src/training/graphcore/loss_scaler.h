#pragma once

#include <cstdint>
#include <span>

#include "base/dtype.h"
#include "training/graphcore/spec.h"

namespace recurra {

/// Finds the factor on the loss that keeps gradients high in float16's range, but inside it.
class LossScaler {
 public:
  explicit LossScaler(const LossScaling& settings);

  double factor() const { return factor_; }
  /// Takes the gradients of an update, which were `gain` times these in the backward pass, and
  /// moves the factor. `base` is the optimizer's own scale. False if they have overflowed.
  bool observe(std::span<const Tensor> gradients, double gain, double base);

 private:
  LossScaling settings_;
  double factor_ = 1;
  /// The updates of this period so far, their elements, and those above the edge.
  std::int64_t updates_ = 0, elements_ = 0, large_ = 0;
  /// The updates that must pass before the factor may grow again.
  std::int64_t rest_ = 0;
};

}  // namespace recurra
