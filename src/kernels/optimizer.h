#pragma once

#include <cstdint>

namespace recurra {

/// g = gradient_scale * gradient + decay * w
/// v = momentum * v + intake * g
/// w -= rate * (nesterov ? g + momentum * v : v), or rate * g without a velocity.
template <class T>
struct SgdUpdate {
  T* weights;
  const T* gradients;
  T* velocity;
  T gradient_scale, decay, rate, momentum, intake;
  bool nesterov;
};

/// g = gradient_scale * gradient + decay * w
/// m += mean_intake * (g - m);  v = beta2 * v + square_intake * g^2
/// w = shrink * w - rate * m / (root_scale * sqrt(v) + eps), with the peak of v if that is kept.
/// AdaMax has v = max(beta2 * v, |g|), and divides by v + eps.
/// LAMB leaves w, and writes shrink * w + rate * m / (root_scale * sqrt(v) + eps) over the
/// gradient.
template <class T>
struct AdamUpdate {
  T* weights;
  T* gradients;
  T* mean;
  T* square;
  T* peak_square;
  T gradient_scale, decay, shrink, rate, mean_intake, beta2, square_intake, root_scale, eps;
};

/// g = gradient_scale * gradient + decay * w
/// s = alpha * s + intake * g^2;  m += intake * (g - m), or 0 if the mean is not kept
/// d = g / (sqrt(s - m^2 + inner_eps) + eps)
/// v = momentum * v + inner_rate * d;  w = shrink * w - rate * v
/// If the steps' square u is kept: d *= sqrt(u + inner_eps);  u += intake * (d^2 - u)
template <class T>
struct RmsPropUpdate {
  T* weights;
  const T* gradients;
  T* velocity;
  T* square;
  T* mean;
  T* step_square;
  T gradient_scale, decay, shrink, rate, inner_rate, momentum, alpha, intake, eps, inner_eps;
};

/// Each is one pass over memory, on one thread, of the elements from `begin` to `end`.
template <class T>
struct OptimizerKernels {
  void (*sgd)(const SgdUpdate<T>& update, std::int64_t begin, std::int64_t end);
  void (*adam)(const AdamUpdate<T>& update, std::int64_t begin, std::int64_t end);
  void (*adamax)(const AdamUpdate<T>& update, std::int64_t begin, std::int64_t end);
  void (*lamb_directions)(const AdamUpdate<T>& update, std::int64_t begin, std::int64_t end);
  void (*rms_prop)(const RmsPropUpdate<T>& update, std::int64_t begin, std::int64_t end);
  /// Not finite only if an element is not, or the sum is beyond float64.
  double (*sum_squares)(const T* values, std::int64_t count);
};

}  // namespace recurra
