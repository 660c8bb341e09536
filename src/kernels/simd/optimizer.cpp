#include "kernels/optimizer.h"

#include "kernels/simd/functions.h"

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
  each_vector<T>(begin, end, [&](int64_t at, int64_t lanes) __attribute__((always_inline)) {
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

template <class T>
void adam(const AdamUpdate<T>& update, int64_t begin, int64_t end) {
  const AdamUpdate<T> u = update;
  each_vector<T>(begin, end, [&](int64_t at, int64_t lanes) __attribute__((always_inline)) {
    const Vec<T> w = load_up_to(u.weights + at, lanes);
    Vec<T> g = load_up_to(u.gradients + at, lanes) * u.gradient_scale;
    if (u.decay != 0) g += u.decay * w;
    Vec<T> m = load_up_to(u.mean + at, lanes);
    m += u.mean_intake * (g - m);
    Vec<T> v = u.beta2 * load_up_to(u.square + at, lanes) + u.square_intake * g * g;
    store_up_to(u.mean + at, m, lanes);
    store_up_to(u.square + at, v, lanes);
    if (u.peak_square != nullptr) {
      v = at_least(v, load_up_to(u.peak_square + at, lanes));
      store_up_to(u.peak_square + at, v, lanes);
    }
    const Vec<T> change = u.rate * m / (u.root_scale * square_root(v) + u.eps);
    store_up_to(u.weights + at, u.shrink * w - change, lanes);
  });
}

template <class T>
double sum_squares(const T* values, int64_t count) {
  constexpr int64_t kStep = kLanesOf<T>;
  // Blocks are short enough for float32 sums to stay accurate.
  constexpr int64_t kBlock = 256 * kStep;
  double total = 0;
  for (int64_t begin = 0; begin < count; begin += kBlock) {
    const int64_t end = at_most(begin + kBlock, count);
    Vec<T> sums[4] = {};
    int64_t at = begin;
    for (; at + 4 * kStep <= end; at += 4 * kStep) {
#pragma GCC unroll 4
      for (int part = 0; part < 4; ++part) {
        const Vec<T> x = load(values + at + part * kStep);
        sums[part] += x * x;
      }
    }
    for (; at < end; at += kStep) {
      const Vec<T> x = load_up_to(values + at, end - at);
      sums[0] += x * x;
    }
    double sum = sum_lanes<T>((sums[0] + sums[1]) + (sums[2] + sums[3]));
    if (__builtin_isinf(sum)) {
      // Exploding gradients overflow float32 when squared, and are just what clipping is for.
      sum = 0;
      for (at = begin; at < end; ++at) sum += static_cast<double>(values[at]) * values[at];
    }
    total += sum;
  }
  return total;
}

template <class T>
void add(const T* from, T* to, int64_t count) {
  each_vector<T>(0, count, [&](int64_t at, int64_t lanes) __attribute__((always_inline)) {
    store_up_to(to + at, load_up_to(to + at, lanes) + load_up_to(from + at, lanes), lanes);
  });
}

template <class T>
constexpr OptimizerKernels<T> kOptimizerKernels = {sgd<T>, adam<T>, sum_squares<T>, add<T>};

}  // namespace
}  // namespace recurra::RECURRA_ISA

namespace recurra {
RECURRA_KERNEL_TABLE(OptimizerKernels<float>, simd::kOptimizerKernels<float>)
RECURRA_KERNEL_TABLE(OptimizerKernels<double>, simd::kOptimizerKernels<double>)
}  // namespace recurra
