#pragma once

// What the losses share. Each has the attribute `reduction` ("mean", "sum" or "none"). The engine's
// own have two outputs: the loss, and the float64 scalar that "mean" divides the sum by.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <type_traits>

#include "kernels/isa.h"
#include "kernels/loss.h"
#include "ops/op.h"

namespace recurra {

enum class LossReduction : std::uint8_t { kMean, kSum, kNone };

LossReduction read_reduction(AttributeReader& attributes);

/// Input 0, perhaps strided. Throws unless it is float.
Operand loss_scores(PlanContext& ctx);

/// Whether the shapes are equal once axes of size 1 are left out.
bool same_squeezed(const Shape& a, const Shape& b);

/// A dense weight for each term of a loss, from a mask over the leading axes of `terms`. Absent if
/// the mask is.
Operand expand_mask(PlanContext& ctx, Operand mask, const Shape& terms, DType dtype);
/// Throws unless the weight is finite and not negative.
void check_mask_weight(double weight);

/// A loss's running total.
struct LossSum {
  double sum = 0;
  double divisor = 0;

  /// Stores the reduced loss, unless there is no reduction, and the divisor.
  template <class T>
  void finish(LossReduction reduction, T* loss, double* divisor_out) const {
    if (reduction == LossReduction::kSum) *loss = static_cast<T>(sum);
    if (reduction == LossReduction::kMean)
      *loss = static_cast<T>(divisor == 0 ? NAN : sum / divisor);
    *divisor_out = divisor;
  }
};

/// The gradient that arrives at each term of a loss.
template <class T>
class TermGradients {
 public:
  TermGradients(LossReduction reduction, const T* of_loss, double divisor)
      : of_loss_(of_loss),
        stride_(reduction == LossReduction::kNone ? 1 : 0),
        scale_(reduction != LossReduction::kMean ? 1 : (divisor == 0 ? 0 : 1 / divisor)) {}

  double operator[](int64_t term) const { return scale_ * of_loss_[term * stride_]; }

 private:
  const T* of_loss_;
  int64_t stride_;
  double scale_;
};

template <class T>
SoftmaxTotals softmax_totals(const T* scores, int64_t classes) {
  if constexpr (std::is_same_v<T, float>) {
    return kernels<LossKernels>().softmax_totals(scores, classes);
  } else {
    const int64_t best = std::max_element(scores, scores + classes) - scores;
    SoftmaxTotals totals = {scores[best], 0};
    for (int64_t c = 0; c < classes; ++c) {
      if (c != best) totals.rest += std::exp(scores[c] - totals.largest);
    }
    return totals;
  }
}

/// out = scale * softmax(scores)
template <class T>
void scaled_softmax(const T* scores, int64_t classes, SoftmaxTotals totals, double scale, T* out) {
  scale /= 1 + totals.rest;
  if constexpr (std::is_same_v<T, float>) {
    kernels<LossKernels>().scaled_exp(scores, T(totals.largest), T(scale), out, classes);
  } else {
    for (int64_t c = 0; c < classes; ++c) out[c] = scale * std::exp(scores[c] - totals.largest);
  }
}

}  // namespace recurra
