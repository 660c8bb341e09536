#include "kernels/optimizer.h"

#include "kernels/simd/fold.h"

namespace recurra::RECURRA_ISA {
namespace {

using simd::square_root;

[[gnu::always_inline]] inline Vec<double> square_root(Vec<double> x) {
  for (int lane = 0; lane < kLanesOf<double>; ++lane) x[lane] = __builtin_sqrt(x[lane]);
  return x;
}

/// Calls body(position, lanes) for each vector; `lanes` is a constant in all but the last call.
template <class T, class Body>
[[gnu::always_inline]] inline void each_vector(int64_t begin, int64_t end, const Body& body) {
  for (; begin + kLanesOf<T> <= end; begin += kLanesOf<T>) body(begin, kLanesOf<T>);
  if (begin < end) body(begin, end - begin);
}

template <class T>
void sgd(const SgdUpdate<T>& update, int64_t begin, int64_t end) {
  const SgdUpdate<T> u = update;  // A copy, which no store can alias.
  each_vector<T>(begin, end, [&](int64_t at, int64_t lanes) RECURRA_INLINE_LAMBDA {
    const Vec<T> w = load_up_to(u.weights + at, lanes);
    Vec<T> g = load_up_to(u.gradients + at, lanes) * u.gradient_scale;
    if (u.decay != 0) g += u.decay * w;
    if (u.velocity != nullptr) {
      const Vec<T> v = u.momentum * load_up_to(u.velocity + at, lanes) + u.intake * g;
      store_up_to(u.velocity + at, v, lanes);
      g = u.nesterov ? g + u.momentum * v : v;
    }
    store_up_to(u.weights + at, w - u.rate * g, lanes);
  });
}

enum class AdamForm : std::uint8_t { kAdam, kAdaMax, kLamb };

template <class T, AdamForm kForm>
void adam(const AdamUpdate<T>& update, int64_t begin, int64_t end) {
  const AdamUpdate<T> u = update;
  each_vector<T>(begin, end, [&](int64_t at, int64_t lanes) RECURRA_INLINE_LAMBDA {
    const Vec<T> w = load_up_to(u.weights + at, lanes);
    Vec<T> g = load_up_to(u.gradients + at, lanes) * u.gradient_scale;
    if (u.decay != 0) g += u.decay * w;
    Vec<T> m = load_up_to(u.mean + at, lanes);
    m += u.mean_intake * (g - m);
    Vec<T> v = load_up_to(u.square + at, lanes);
    if constexpr (kForm == AdamForm::kAdaMax) {
      v = at_least(at_least(g, -g), u.beta2 * v);
    } else {
      v = u.beta2 * v + u.square_intake * g * g;
    }
    store_up_to(u.mean + at, m, lanes);
    store_up_to(u.square + at, v, lanes);
    if (u.peak_square != nullptr) {
      v = at_least(v, load_up_to(u.peak_square + at, lanes));
      store_up_to(u.peak_square + at, v, lanes);
    }
    const Vec<T> change = kForm == AdamForm::kAdaMax
                              ? u.rate * m / (v + u.eps)
                              : u.rate * m / (u.root_scale * square_root(v) + u.eps);
    if constexpr (kForm == AdamForm::kLamb) {
      store_up_to(u.gradients + at, u.shrink * w + change, lanes);
    } else {
      store_up_to(u.weights + at, u.shrink * w - change, lanes);
    }
  });
}

template <class T>
void rms_prop(const RmsPropUpdate<T>& update, int64_t begin, int64_t end) {
  const RmsPropUpdate<T> u = update;
  each_vector<T>(begin, end, [&](int64_t at, int64_t lanes) RECURRA_INLINE_LAMBDA {
    const Vec<T> w = load_up_to(u.weights + at, lanes);
    Vec<T> g = load_up_to(u.gradients + at, lanes) * u.gradient_scale;
    if (u.decay != 0) g += u.decay * w;
    Vec<T> variance = u.alpha * load_up_to(u.square + at, lanes) + u.intake * g * g;
    store_up_to(u.square + at, variance, lanes);
    if (u.mean != nullptr) {
      Vec<T> m = load_up_to(u.mean + at, lanes);
      m += u.intake * (g - m);
      store_up_to(u.mean + at, m, lanes);
      // Rounding can take the variance of a steady gradient below 0.
      variance = at_least(variance - m * m, Vec<T>{});
    }
    Vec<T> step = g / (square_root(variance + u.inner_eps) + u.eps);
    if (u.step_square != nullptr) {
      const Vec<T> past = load_up_to(u.step_square + at, lanes);
      step *= square_root(past + u.inner_eps);
      store_up_to(u.step_square + at, past + u.intake * (step * step - past), lanes);
    }
    const Vec<T> v = u.momentum * load_up_to(u.velocity + at, lanes) + u.inner_rate * step;
    store_up_to(u.velocity + at, v, lanes);
    store_up_to(u.weights + at, u.shrink * w - u.rate * v, lanes);
  });
}

template <class T>
double sum_squares(const T* values, int64_t count) {
  double sum = fold_run<T>(values, count, 0, FoldSum{}, [](Vec<T> x) { return x * x; });
  if (__builtin_isinf(sum)) {
    // Exploding gradients overflow float32 when squared, and are just what clipping is for.
    sum = 0;
    for (int64_t at = 0; at < count; ++at) sum += static_cast<double>(values[at]) * values[at];
  }
  return sum;
}

template <class T>
constexpr OptimizerKernels<T> kOptimizerKernels = {.sgd = sgd<T>,
                                                   .adam = adam<T, AdamForm::kAdam>,
                                                   .adamax = adam<T, AdamForm::kAdaMax>,
                                                   .lamb_directions = adam<T, AdamForm::kLamb>,
                                                   .rms_prop = rms_prop<T>,
                                                   .sum_squares = sum_squares<T>};

}  // namespace
}  // namespace recurra::RECURRA_ISA

namespace recurra {
RECURRA_KERNEL_TABLE(OptimizerKernels<float>, simd::kOptimizerKernels<float>)
RECURRA_KERNEL_TABLE(OptimizerKernels<double>, simd::kOptimizerKernels<double>)
}  // namespace recurra
