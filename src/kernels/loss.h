#pragma once

#include <cstdint>

namespace recurra {

/// A row's largest score, and the sum of exp(score - largest) over the other scores. Without the
/// 1 in it, the sum keeps the tiny loss of a confident row.
struct SoftmaxTotals {
  double largest;
  double rest;
};

/// The float32 loops of the losses that see whole sequences or vocabularies. Single-threaded.
struct LossKernels {
  /// The sum of (x - y)^2.
  double (*squared_error)(const float* x, const float* y, std::int64_t count);
  /// out = scale * (x - y)
  void (*scaled_difference)(const float* x, const float* y, float scale, float* out,
                            std::int64_t count);
  /// `count` is at least 1. A NaN makes the sum NaN.
  SoftmaxTotals (*softmax_totals)(const float* x, std::int64_t count);
  /// out = scale * exp(x - shift)
  void (*scaled_exp)(const float* x, float shift, float scale, float* out, std::int64_t count);
};

}  // namespace recurra
