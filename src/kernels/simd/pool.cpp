#include "kernels/pool.h"

#include "kernels/simd/accumulate.h"
#include "kernels/simd/fold.h"
#include "kernels/simd/strided.h"

namespace recurra::RECURRA_ISA {
namespace {

struct Maximum : FoldMax {
  static constexpr float kStart = -kInfinity;
};
struct Sum : FoldSum {
  static constexpr float kStart = 0;
};

// Where the windows of one plane run straight on into the next, they are all one plane.
PoolRun joined_planes(PoolRun run) {
  if (run.x_plane_stride == run.outputs * run.step &&
      run.y_plane_stride == run.outputs * run.inner) {
    run.outputs *= run.planes;
    run.planes = 1;
  }
  return run;
}

// Calls body<kSpacing>(), as `load_spaced` takes it.
template <class Body>
void with_spacing(int64_t spacing, const Body& body) {
  if (spacing == 1) return body.template operator()<1>();
  if (spacing == 2) return body.template operator()<2>();
  if (spacing == 4) return body.template operator()<4>();
  body.template operator()<0>();
}

// At least a vector of results, whose first taps are `spacing` apart.
template <class T, class Rule, int kSpacing>
void reduce_row(const PoolRun& run, const T* x, int64_t count, int64_t spacing, T* y) {
  const auto scale = static_cast<T>(run.scale);
  for (int64_t next = 0; next < count; next += kLanesOf<T>) {
    const int64_t i = at_most(next, count - kLanesOf<T>);
    Vec<T> result = splat<T>(Rule::kStart);
    for (int64_t tap = 0; tap < run.taps; ++tap) {
      result =
          Rule{}(result, load_spaced<kSpacing>(x + i * spacing + tap * run.tap_stride, spacing));
    }
    store(y + i, result * scale);
  }
}

template <class T, class Rule>
void reduce_one_by_one(const PoolRun& run, const T* x, T* y) {
  const bool adjacent = run.tap_stride == 1 && run.taps >= kLanesOf<T>;
  for (int64_t i = 0; i < run.inner; ++i) {
    T result =
        adjacent ? fold_run<T>(x + i, run.taps, Rule::kStart, Rule{}, Unchanged{}) : Rule::kStart;
    for (int64_t tap = 0; !adjacent && tap < run.taps; ++tap) {
      result = Rule{}(result, x[i + tap * run.tap_stride]);
    }
    y[i] = result * static_cast<T>(run.scale);
  }
}

template <class T, class Rule>
void reduce(const PoolRun& given, const T* from, T* to) {
  const PoolRun run = joined_planes(given);
  // A long window of adjacent taps fills the vectors by itself.
  const bool is_long = run.step > 2 && run.tap_stride == 1 && run.taps >= kLanesOf<T>;
  const int64_t count = run.outputs * run.inner;
  for (int64_t plane = 0; plane < run.planes; ++plane) {
    const T* x = from + plane * run.x_plane_stride;
    T* y = to + plane * run.y_plane_stride;
    if (run.step == run.inner && count >= kLanesOf<T>) {
      reduce_row<T, Rule, 1>(run, x, count, 1, y);
    } else if (run.inner == 1 && count >= kLanesOf<T> && !is_long) {
      with_spacing(run.step, [&]<int kSpacing>() {
        reduce_row<T, Rule, kSpacing>(run, x, count, run.step, y);
      });
    } else {
      for (int64_t o = 0; o < run.outputs; ++o) {
        if (run.inner >= kLanesOf<T>) {
          reduce_row<T, Rule, 1>(run, x + o * run.step, run.inner, 1, y + o * run.inner);
        } else {
          reduce_one_by_one<T, Rule>(run, x + o * run.step, y + o * run.inner);
        }
      }
    }
  }
}

template <class T>
void spread(const PoolRun& run, const T* from, T* to) {
  const auto scale = static_cast<T>(run.scale);
  for (int64_t plane = 0; plane < run.planes; ++plane) {
    const T* y = from + plane * run.y_plane_stride;
    for (int64_t tap = 0; tap < run.taps; ++tap) {
      T* x = to + plane * run.x_plane_stride + tap * run.tap_stride;
      if (run.step == run.inner) {
        add_scaled(y, scale, run.outputs * run.inner, x);
      } else if (run.inner == 1) {
        for (int64_t o = 0; o < run.outputs; ++o) x[o * run.step] += y[o] * scale;
      } else {
        for (int64_t o = 0; o < run.outputs; ++o) {
          add_scaled(y + o * run.inner, scale, run.inner, x + o * run.step);
        }
      }
    }
  }
}

// The tap of the first maximum, or of the first NaN, for a number or for each lane.
template <class V, class Read>
[[gnu::always_inline]] inline auto first_maximum(int64_t taps, const Read& read) {
  V best = read(0);
  using Index = decltype((best > best) + 0);
  Index chosen{};
  Index current{};
  for (int64_t tap = 1; tap < taps; ++tap) {
    const V value = read(tap);
    current += 1;
    const Index better =
        (best == best) & ((value <= best) == 0);  // NOLINT(misc-redundant-expression)
    chosen = better ? current : chosen;
    best = better ? value : best;
  }
  return chosen;
}

// `count` windows whose first taps are `spacing` apart.
template <class T, int kSpacing>
void route_row(const PoolRun& run, const T* x, const T* dy, int64_t count, int64_t spacing, T* dx) {
  const int64_t tap_stride = run.tap_stride;
  int64_t i = 0;
  for (; i + kLanesOf<T> <= count; i += kLanesOf<T>) {
    const auto chosen = first_maximum<Vec<T>>(run.taps, [&](int64_t tap) {
      return load_spaced<kSpacing>(x + i * spacing + tap * tap_stride, spacing);
    });
    for (int lane = 0; lane < kLanesOf<T>; ++lane) {
      dx[(i + lane) * spacing + chosen[lane] * tap_stride] += dy[i + lane];
    }
  }
  for (; i < count; ++i) {
    const int64_t chosen =
        first_maximum<T>(run.taps, [&](int64_t tap) { return x[i * spacing + tap * tap_stride]; });
    dx[i * spacing + chosen * tap_stride] += dy[i];
  }
}

template <class T>
void route(const PoolRun& given, const T* x, const T* dy, T* dx) {
  const PoolRun run = joined_planes(given);
  const int64_t spacing = run.inner == 1 ? run.step : 1;
  const bool one_row = run.step == run.inner || run.inner == 1;
  const int64_t rows = one_row ? 1 : run.outputs;
  for (int64_t plane = 0; run.taps > 0 && plane < run.planes; ++plane) {
    for (int64_t row = 0; row < rows; ++row) {
      const int64_t from = plane * run.x_plane_stride + row * run.step;
      with_spacing(spacing, [&]<int kSpacing>() {
        route_row<T, kSpacing>(run, x + from, dy + plane * run.y_plane_stride + row * run.inner,
                               one_row ? run.outputs * run.inner : run.inner, spacing, dx + from);
      });
    }
  }
}

template <class T>
constexpr PoolKernels<T> kPoolKernels = {reduce<T, Maximum>, reduce<T, Sum>, spread<T>, route<T>};

}  // namespace
}  // namespace recurra::RECURRA_ISA

namespace recurra {

RECURRA_KERNEL_TABLE(PoolKernels<float>, simd::kPoolKernels<float>)
RECURRA_KERNEL_TABLE(PoolKernels<double>, simd::kPoolKernels<double>)

}  // namespace recurra
