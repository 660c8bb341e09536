#include "session/roofline.h"

#include <algorithm>
#include <chrono>
#include <vector>

#include "base/float_mode.h"
#include "base/interrupt.h"
#include "base/memory.h"
#include "base/parallel.h"
#include "kernels/isa.h"
#include "kernels/roofline.h"
#include "session/feeds.h"
#include "session/session_impl.h"

namespace recurra {
namespace {

double best_seconds(int threads, FunctionRef<void(int)> task) {
  constexpr int kRuns = 15;
  const FloatMode mode;
  std::vector<double> seconds;
  for (int run = 0; run < kRuns; ++run) {
    check_interrupt();
    const auto start = std::chrono::steady_clock::now();
    parallel_run(threads, task);
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    seconds.push_back(elapsed.count());
  }
  return std::ranges::min(seconds);
}

}  // namespace

std::optional<std::vector<ProductWork>> count_products(const Session& session,
                                                       std::span<const Tensor> inputs) {
  std::vector<Tensor> converted;
  const Session::Impl& impl = *session.impl();
  return count_products(impl.source(), conform_feeds(impl.inputs(), inputs, converted),
                        impl.program().settings());
}

double measure_multiply_add_rate(const Options& options) {
  const int threads = make_settings(options).threads;
  constexpr int64_t kRounds = 1'000'000;
  std::vector<int64_t> counts(threads);
  const double seconds = best_seconds(threads, [&](int thread) {
    float sink = 0;
    counts[thread] = kernels<RooflineKernels>().multiply_add(kRounds, &sink);
  });
  return static_cast<double>(counts[0] * threads) / seconds;
}

double measure_read_rate(int64_t bytes, const Options& options) {
  const int threads = make_settings(options).threads;
  constexpr int64_t kFloatsPerRun = 16 << 20;
  constexpr int64_t kFloatBytes = sizeof(float);
  const int64_t share =
      round_up(std::max<int64_t>(bytes / kFloatBytes / threads, 1), RooflineKernels::kReadGrain);
  const int64_t passes = round_up(ceil_div(kFloatsPerRun, share), 2);
  const Tensor memory(DType::kFloat32, {threads, share});
  float* data = memory.data<float>();
  // Pages that were never written all map to one page of zeros, which would always be in cache.
  std::fill_n(data, memory.elements(), 1.0F);
  const double seconds = best_seconds(threads, [&](int thread) {
    float sink = 0;
    kernels<RooflineKernels>().read(data + thread * share, share, passes, &sink);
  });
  return static_cast<double>(memory.bytes() * passes) / seconds;
}

}  // namespace recurra
