#include "kernels/loss.h"

#include "kernels/simd/softmax_row.h"

namespace recurra::RECURRA_ISA {
namespace {

/// Long sums go to float64 after this many elements, which keeps float32 lanes accurate.
constexpr int64_t kBlock = int64_t{128} * kLanes;

double squared_error(const float* x, const float* y, int64_t count) {
  double total = 0;
  for (int64_t begin = 0; begin < count; begin += kBlock) {
    const int64_t end = at_most(begin + kBlock, count);
    Floats sum = {};
    for (int64_t at = begin; at < end; at += kLanes) {
      const Floats error = load_up_to(x + at, end - at) - load_up_to(y + at, end - at);
      sum += error * error;
    }
    total += sum_lanes<float>(sum);
  }
  return total;
}

void scaled_difference(const float* x, const float* y, float scale, float* out, int64_t count) {
  for (int64_t at = 0; at < count; at += kLanes) {
    const int64_t left = count - at;
    store_up_to(out + at, scale * (load_up_to(x + at, left) - load_up_to(y + at, left)), left);
  }
}

[[gnu::flatten]] SoftmaxTotals softmax_totals(const float* x, int64_t count) {
  const float peak = peak_of(x, count);
  return {peak, weight_beyond_peak(x, count, peak)};
}

void scaled_exp(const float* x, float shift, float scale, float* out, int64_t count) {
  for (int64_t at = 0; at < count; at += kLanes) {
    store_up_to(out + at, scale * exp(load_up_to(x + at, count - at) - shift), count - at);
  }
}

}  // namespace
}  // namespace recurra::RECURRA_ISA

namespace recurra {
RECURRA_KERNEL_TABLE(LossKernels, {.squared_error = simd::squared_error,
                                   .scaled_difference = simd::scaled_difference,
                                   .softmax_totals = simd::softmax_totals,
                                   .scaled_exp = simd::scaled_exp})
}  // namespace recurra
