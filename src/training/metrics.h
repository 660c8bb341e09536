#pragma once

// Figures of a model's output that are watched, but not trained on.

#include <cstdint>
#include <string>

#include "recurra/tensor.h"

namespace recurra {

/// A mean, in two parts that add up over batches.
struct MetricSum {
  double total = 0;
  double weight = 0;
};

/// `mask` is as the loss has accepted it, or undefined.
struct MetricInputs {
  Tensor output;
  Tensor target;
  Tensor mask;
};

MetricSum absolute_error(const MetricInputs& inputs);

/// The classes lie along the output's last axis. The target holds their numbers, or probabilities.
MetricSum class_accuracy(const MetricInputs& inputs, std::int64_t ignore_index);

/// An output above `threshold` says yes, as does a target above a half.
MetricSum binary_accuracy(const MetricInputs& inputs, double threshold);

}  // namespace recurra
