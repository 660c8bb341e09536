#include "ops/signal/fourier.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/interrupt.h"
#include "base/parallel.h"
#include "kernels/fourier.h"
#include "kernels/isa.h"
#include "ops/arguments.h"
#include "ops/task.h"

namespace recurra {
namespace {

// The most frames that the kernel takes at a time, and the most entries of all those together, so
// that its planes stay in the second level of the cache.
constexpr int64_t kWidestBlock = 16;
constexpr int64_t kBlockEntries = 1 << 15;
// What an entry costs for each bit of the length, in multiply-adds of a matrix product.
constexpr double kButterflyWork = 8;

bool has_small_factors(int64_t length) {
  for (const int prime : kFourierPrimes) {
    while (length % prime == 0) length /= prime;
  }
  return length == 1;
}

int64_t fast_length_from(int64_t least) {
  int64_t best = INT64_MAX;
  for (int64_t length : {1, 3, 5, 7, 9, 15}) {
    while (length < least) length *= 2;
    best = std::min(best, length);
  }
  return best;
}

/// Writes exp(-2 pi i turn / order), for 0 <= turn < order. Quarter turns are exact.
void write_root(int64_t turn, int64_t order, double* to) {
  const int64_t quarters = (4 * turn + order / 2) / order;
  const double angle = std::numbers::pi / 2 * static_cast<double>(4 * turn - quarters * order) /
                       static_cast<double>(order);
  const double cycle[] = {std::cos(angle), -std::sin(angle), -std::cos(angle), std::sin(angle)};
  to[0] = cycle[quarters % 4];
  to[1] = cycle[(quarters + 1) % 4];
}

/// How a length is transformed, and where its tables lie in one operand.
struct Method {
  Method(int64_t length, bool has_real_side)
      : halves(has_real_side && length % 2 == 0),
        points(halves ? length / 2 : length),
        padded(has_small_factors(points) ? points : fast_length_from(2 * points - 1)) {}

  bool chirps() const { return padded != points; }
  // In complex numbers. The roots come first.
  int64_t half_roots_at() const { return padded; }
  int64_t chirp_at() const { return half_roots_at() + (halves ? points : 0); }
  int64_t spectrum_at() const { return chirp_at() + (chirps() ? points : 0); }
  int64_t entries() const { return spectrum_at() + (chirps() ? padded : 0); }

  bool halves;
  int64_t points;
  int64_t padded;
};

Operand chirp_spectrum(PlanContext& ctx, const Operand& chirp, int64_t padded) {
  const int64_t points = chirp.shape[0];
  const Operand wrapped = ctx.zeros(DType::kFloat64, {padded, 2});
  const Operand conjugate =
      ctx.apply("Mul", {chirp, ctx.cast(ctx.constant(ints_tensor({1, -1})), DType::kFloat64)});
  ctx.copy(conjugate, wrapped.sliced(0, 0, points));
  ctx.copy(conjugate.sliced(0, 1, points - 1), wrapped.sliced(0, padded - 1, points - 1, -1));
  const Fourier map{.length = padded, .scale = 1 / static_cast<double>(padded), .given = padded};
  return ctx.reshape(plan_fourier(ctx, map, wrapped.unsqueezed(0)), {padded, 2});
}

Operand plan_tables(PlanContext& ctx, const Method& method, DType dtype) {
  return ctx.derive(message("fourier ", method.points, " ", method.entries(), dtype), {}, [&] {
    const Operand tables = ctx.allocate(DType::kFloat64, {method.entries(), 2});
    ctx.step({}, {tables}, [method](const StepArgs& args) {
      const auto fill = [&](int64_t begin, int64_t end, int64_t order, bool squares) {
        for (int64_t k = 0, turn = 0; k < end - begin; ++k) {
          write_root(turn, order, args.out<double>(0) + 2 * (begin + k));
          turn = (turn + (squares ? 2 * k + 1 : 1)) % order;
          if (k % kBlockEntries == 0) check_interrupt();
        }
      };
      fill(0, method.half_roots_at(), method.padded, false);
      fill(method.half_roots_at(), method.chirp_at(), 2 * method.points, false);
      fill(method.chirp_at(), method.spectrum_at(), 2 * method.points, true);
    });
    if (method.chirps()) {
      const Operand chirp = tables.sliced(0, method.chirp_at(), method.points);
      ctx.copy(chirp_spectrum(ctx, chirp, method.padded),
               tables.sliced(0, method.spectrum_at(), method.padded));
    }
    return ctx.cast(tables, dtype);
  });
}

/// How many frames a thread takes at a time, and how many threads that leaves work for.
struct Sharing {
  Sharing(const StepContext& ctx, const Method& method, int64_t frames)
      : width(
            std::clamp<int64_t>(kBlockEntries / method.padded, 1, std::min(kWidestBlock, frames))),
        most_threads(static_cast<int>(std::min<int64_t>(ctx.settings().threads, frames / width))) {}

  int64_t width;
  int most_threads;
};

template <class T>
StepFunction fourier_step(const StepContext& ctx, FourierJob<T> job, const Method& method,
                          int64_t frames) {
  const Sharing sharing(ctx, method, frames);
  job.width = sharing.width;
  const auto padded = static_cast<double>(method.padded);
  const double work = kButterflyWork * padded * std::log2(2 * padded) * static_cast<double>(frames);
  const int threads = useful_threads(sharing.most_threads, work);
  const auto& table = kernels<FourierKernels>();
  void (*kernel)(const FourierJob<T>&, int64_t, int64_t) = nullptr;
  if constexpr (std::is_same_v<T, float>) {
    kernel = table.floats;
  } else {
    kernel = table.doubles;
  }
  const int64_t share = ceil_div(ceil_div(frames, job.width), int64_t{threads}) * job.width;
  const int64_t piece = (1 + 64 * kBlockEntries / (method.padded * job.width)) * job.width;
  return [=](const StepArgs& args) {
    parallel_run(threads, [&](int thread) {
      FourierJob<T> own = job;
      own.x = args.in<T>(0);
      own.window = args.in<T>(1);
      own.roots = args.in<T>(2);
      if (method.halves) own.half_roots = own.roots + 2 * method.half_roots_at();
      if (method.chirps()) {
        own.chirp = own.roots + 2 * method.chirp_at();
        own.chirp_spectrum = own.roots + 2 * method.spectrum_at();
      }
      own.y = args.out<T>(0);
      own.scratch = args.out<T>(1) + thread * 4 * job.plane_entries * job.width;
      const int64_t end = std::min(frames, (thread + 1) * share);
      for (int64_t begin = thread * share; begin < end; begin += piece) {
        kernel(own, begin, std::min(end, begin + piece));
        if (begin + piece < end) check_interrupt();
      }
    });
  };
}

}  // namespace

Operand plan_fourier(PlanContext& ctx, const Fourier& map, const Operand& signal,
                     const Operand& window, Framing framing) {
  const Shape shape{signal.shape[0], framing.frames, map.given, map.parts};
  if (shape.elements() == 0 || signal.elements() == 0) return ctx.full(0, signal.dtype, shape);
  const int64_t parts = signal.shape[2];
  const int64_t taken = std::min(map.length, signal.shape[1]);
  const int64_t frames = shape[0] * shape[1];
  const Method method(map.length, parts == 1 || map.parts == 1);
  const Operand y = ctx.allocate(signal.dtype, shape);
  dispatch_float(signal.dtype, [&]<class T>() {
    const FourierJob<T> job{
        .item_frames = framing.frames,
        .item_stride = signal.shape[1] * parts,
        .frame_stride = framing.step * parts,
        .taken = taken,
        .takes_complex = parts == 2,
        .given = map.given,
        .scale = static_cast<T>(map.scale),
        .gives_complex = map.parts == 2,
        .is_inverse = map.is_inverse,
        .points = method.points,
        .padded = method.padded,
        .plane_entries = std::max({taken, map.given, method.padded}) + FourierJob<T>::kSpare};
    const int64_t lanes =
        std::min(frames, Sharing(ctx, method, frames).width * ctx.settings().threads);
    const Operand scratch = ctx.allocate(signal.dtype, {lanes, 4, job.plane_entries});
    // All of it is one row, so that a loop's trips or a pool's streams can add more.
    const auto make = [=](const StepContext& steps, int64_t rows) {
      return fourier_step(steps, job, method, rows * frames);
    };
    ctx.add({Task::Rows{.make = make, .parameters = 2},
             {in_rows(ctx.dense(signal), 1), ctx.dense(window), plan_tables(ctx, method, y.dtype)},
             {in_rows(y, 1), in_rows(scratch, 1)}});
  });
  return y;
}

void require_signal(const PlanContext& ctx) {
  const Operand x = ctx.view(0);
  require_wide_float(x.dtype);
  if (x.rank() < 2 || (x.shape.back() != 1 && x.shape.back() != 2)) {
    fail(ctx.input_name(0), " has shape ", x.shape,
         ". Give it a last axis of 1 for real numbers, or of 2 for complex ones.");
  }
}

int64_t size_input(PlanContext& ctx, int index, int64_t least) {
  constexpr int64_t kMost = int64_t{1} << 40;
  integer_view(ctx, index);
  scalar_view(ctx, index);
  const int64_t size = ctx.ints(index)[0];
  if (size < least || size > kMost)
    fail(ctx.input_name(index), " is ", size, ". Give a number from ", least, " to ", kMost, ".");
  return size;
}

}  // namespace recurra
