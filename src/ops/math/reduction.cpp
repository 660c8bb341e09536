#include "ops/math/reduction.h"

#include <algorithm>

#include "kernels/isa.h"
#include "ops/math/split_work.h"

namespace recurra::math {
namespace {

constexpr double kWorkPerElement = 3;
// Threads that share one matrix take its columns in bands, or if it is narrow, its rows in chunks.
// The sizes are fixed, so that a result does not depend on the number of threads.
constexpr int64_t kBandColumns = 512;
constexpr int64_t kChunkElements = int64_t{1} << 17;

/// Adds a step that calls run(x, y, begin, end) on ranges of `items`.
template <class Run>
void plan_jobs(StepContext& ctx, const Operand& x, const Operand& y, int64_t items, Run run) {
  const SplitWork work(
      ctx, items, kWorkPerElement * static_cast<double>(x.elements()) / static_cast<double>(items));
  ctx.step({x}, {y}, [work, run](const StepArgs& args) {
    work.run(
        [&](int64_t begin, int64_t end) { run(args.in<char>(0), args.out<char>(0), begin, end); });
  });
}

}  // namespace

void plan_reduction(StepContext& ctx, const Task::Reduce& how, const Operand& x, const Operand& y) {
  const int64_t length = x.shape[x.rank() - 2];
  const int64_t width = x.shape.back();
  const int64_t blocks = x.elements() / length / width;
  const int64_t bytes = size_of(x.dtype);
  const double divisor = how.divisor;
  const ReduceKernel kernel = kernels<ReduceKernels>().find(how.reduction, x.dtype);
  if (blocks == 1 && width <= kBandColumns && length * width > 2 * kChunkElements) {
    const int64_t rows = kChunkElements / width;
    const Operand parts = ctx.allocate(x.dtype, {ceil_div(length, rows), width});
    plan_jobs(ctx, x, parts, parts.shape[0],
              [=](const char* in, char* out, int64_t begin, int64_t end) {
                for (int64_t chunk = begin; chunk < end; ++chunk) {
                  kernel({in + chunk * rows * width * bytes, out + chunk * width * bytes, 1,
                          std::min(rows, length - chunk * rows), width, width, 1});
                }
              });
    plan_reduction(ctx, how, parts, y);
  } else if (blocks == 1 && width > kBandColumns) {
    plan_jobs(ctx, x, y, ceil_div(width, kBandColumns),
              [=](const char* in, char* out, int64_t begin, int64_t end) {
                const int64_t start = begin * kBandColumns;
                kernel({in + start * bytes, out + start * bytes, 1, length,
                        std::min(width, end * kBandColumns) - start, width, divisor});
              });
  } else {
    plan_jobs(ctx, x, y, blocks, [=](const char* in, char* out, int64_t begin, int64_t end) {
      kernel({in + begin * length * width * bytes, out + begin * width * bytes, end - begin, length,
              width, width, divisor});
    });
  }
}

}  // namespace recurra::math
