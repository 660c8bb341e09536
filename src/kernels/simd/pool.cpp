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
  if (run.outputs == 1) run.step = run.x_plane_stride;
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

// `rows` times at least a vector of results, whose first taps are `spacing` apart.
struct PoolRows {
  int64_t rows;
  int64_t x_stride;
  int64_t y_stride;
  int64_t count;
  int64_t spacing;
};

template <class T, class Rule, int kSpacing>
[[gnu::noinline]] void reduce_rows(const PoolRun& run, const PoolRows rows, const T* x, T* y) {
  // More vectors share the cost of the loop over the taps.
  constexpr int kMost = kSpacing == 1 ? 4 : kSpacing == 2 ? 2 : 1;
  const auto scale = static_cast<T>(run.scale);
  const int64_t spacing = kSpacing > 0 ? kSpacing : rows.spacing;
  const int64_t taps = run.taps;
  const int64_t tap_stride = run.tap_stride;
  const auto reduce_at = [&]<int kVectors>(int64_t i) RECURRA_INLINE_LAMBDA {
    const T* from = x + i * spacing;
    const auto read = [&](int64_t v) RECURRA_INLINE_LAMBDA {
      return load_spaced<kSpacing>(from + v * kLanesOf<T> * spacing, spacing);
    };
    Vec<T> results[kVectors];
    for_each_index<kVectors>([&](int v) RECURRA_INLINE_LAMBDA { results[v] = read(v); });
    for (int64_t tap = 1; tap < taps; ++tap) {
      from += tap_stride;
      for_each_index<kVectors>(
          [&](int v) RECURRA_INLINE_LAMBDA { results[v] = Rule{}(results[v], read(v)); });
    }
    for_each_index<kVectors>([&](int64_t v) RECURRA_INLINE_LAMBDA {
      store(y + i + v * kLanesOf<T>, results[v] * scale);
    });
  };
  for (int64_t row = 0; row < rows.rows; ++row, x += rows.x_stride, y += rows.y_stride) {
    int64_t i = 0;
    for (; kMost > 1 && i + kMost * kLanesOf<T> <= rows.count; i += kMost * kLanesOf<T>) {
      reduce_at.template operator()<kMost>(i);
    }
    for (; i < rows.count; i += kLanesOf<T>) {
      reduce_at.template operator()<1>(at_most(i, rows.count - kLanesOf<T>));
    }
  }
}

// The planes come innermost, since this is mostly for the few windows at the ends of each.
template <class T, class Rule>
void reduce_one_by_one(PoolRun run, const T* from, T* to) {
  if (run.planes == 1) {
    // Its windows serve as the planes.
    run.planes = run.outputs;
    run.x_plane_stride = run.step;
    run.y_plane_stride = run.inner;
    run.outputs = 1;
  }
  const bool adjacent = run.tap_stride == 1 && run.taps >= kLanesOf<T>;
  const auto scale = static_cast<T>(run.scale);
  for (int64_t o = 0; o < run.outputs; ++o) {
    for (int64_t i = 0; i < run.inner; ++i) {
      const T* x = from + o * run.step + i;
      T* y = to + o * run.inner + i;
      int64_t plane = 0;
      for (; !kSavesRoom && !adjacent && plane + kLanesOf<T> <= run.planes; plane += kLanesOf<T>) {
        Vec<T> results = splat<T>(Rule::kStart);
        for (int64_t tap = 0; tap < run.taps; ++tap) {
          results = Rule{}(results, load_spaced<0>(x + tap * run.tap_stride, run.x_plane_stride));
        }
        results *= scale;
        for_each_index<kLanesOf<T>>([&](int lane) RECURRA_INLINE_LAMBDA {
          y[(plane + lane) * run.y_plane_stride] = results[lane];
        });
        x += kLanesOf<T> * run.x_plane_stride;
      }
      for (; plane < run.planes; ++plane, x += run.x_plane_stride) {
        T result = Rule::kStart;
        if (adjacent) {
          result = fold_run<T>(x, run.taps, Rule::kStart, Rule{}, Unchanged{});
        } else {
          for (int64_t tap = 0; tap < run.taps; ++tap) {
            result = Rule{}(result, x[tap * run.tap_stride]);
          }
        }
        y[plane * run.y_plane_stride] = result * scale;
      }
    }
  }
}

template <class T, class Rule>
void reduce(const PoolRun& given, const T* from, T* to) {
  const PoolRun run = joined_planes(given);
  // A long window of adjacent taps fills the vectors by itself.
  const bool is_long = run.step > 2 && run.tap_stride == 1 && run.taps >= 2 * kLanesOf<T>;
  const int64_t count = run.outputs * run.inner;
  if (run.taps == 0 || count < kLanesOf<T> || is_long) {
    reduce_one_by_one<T, Rule>(run, from, to);
  } else if (run.inner == 1 || run.step == run.inner || run.outputs == 1) {
    const int64_t spacing = run.inner == 1 ? run.step : 1;
    with_spacing(spacing, [&]<int kSpacing>() {
      reduce_rows<T, Rule, kSpacing>(
          run, {run.planes, run.x_plane_stride, run.y_plane_stride, count, spacing}, from, to);
    });
  } else if (run.inner >= kLanesOf<T>) {
    for (int64_t plane = 0; plane < run.planes; ++plane) {
      reduce_rows<T, Rule, 1>(run, {run.outputs, run.step, run.inner, run.inner, 1},
                              from + plane * run.x_plane_stride, to + plane * run.y_plane_stride);
    }
  } else {
    reduce_one_by_one<T, Rule>(run, from, to);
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
    if (kSpacing == 1 && tap_stride >= kLanesOf<T>) {
      const Vec<T> gradient = load(dy + i);
      auto left = chosen;
      for (int64_t tap = 0; tap < run.taps; ++tap, left -= 1) {
        T* to = dx + i + tap * tap_stride;
        store(to, load(to) + (left == 0 ? gradient : Vec<T>{}));
      }
      continue;
    }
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
constexpr PoolKernels<T> kPoolKernels = {kLanesOf<T>, reduce<T, Maximum>, reduce<T, Sum>, spread<T>,
                                         route<T>};

}  // namespace
}  // namespace recurra::RECURRA_ISA

namespace recurra {

RECURRA_KERNEL_TABLE(PoolKernels<float>, simd::kPoolKernels<float>)
RECURRA_KERNEL_TABLE(PoolKernels<double>, simd::kPoolKernels<double>)

}  // namespace recurra
