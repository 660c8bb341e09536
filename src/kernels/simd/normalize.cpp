#include "kernels/normalize.h"

#include "kernels/simd/softmax_row.h"

namespace recurra::RECURRA_ISA {
namespace {

using math::Rows;
using math::Standardization;

// Each pass over a short row waits for the result of the one before. Taking several rows through
// each pass in turn lets those waits overlap.
constexpr int64_t kGroupElements = 2048;

int64_t rows_per_group(int64_t length) {
  return at_most<int64_t>(kGroupElements / length + 1, kLanes);
}

/// out[i] = function(read), where read(p) gives p[i]. `out` may be one of the arrays read.
template <class Function>
[[gnu::always_inline]] inline void map_row(float* out, int64_t length, Function function) {
  if (length < kLanes) {
    store_first(out, function([&](const float* p) { return load_first(p, length); }), length);
    return;
  }
  const int64_t last = length - kLanes;
  const Floats tail = function([&](const float* p) { return load(p + last); });
  for (int64_t i = 0; i < last; i += kLanes) {
    store(out + i, function([&](const float* p) { return load(p + i); }));
  }
  store(out + last, tail);
}

template <bool kLog>
[[gnu::flatten]] void softmax(const Rows& rows) {
  const int64_t length = rows.length;
  const int64_t group = rows_per_group(length);
  for (int64_t first = 0; first < rows.count; first += group) {
    const int64_t count = at_most(group, rows.count - first);
    const float* in = rows.in + first * length;
    float* out = rows.out + first * length;
    float peaks[kLanes];
    float sums[kLanes] = {};
    for (int64_t row = 0; row < count; ++row) peaks[row] = peak_of(in + row * length, length);
    for (int64_t row = 0; row < count; ++row) {
      const float* x = in + row * length;
      const auto weight = [peak = peaks[row]](Floats value) { return decay(value - peak); };
      if constexpr (kLog) {
        sums[row] = weight_beyond_peak(x, length, peaks[row]);
      } else {
        map_row(out + row * length, length, [&](auto read) { return weight(read(x)); });
      }
    }
    for (int64_t row = 0; row < count && !kLog; ++row) {
      sums[row] = fold_run<float>(out + row * length, length, 0.0F, FoldSum{}, Unchanged{});
    }
    store(sums, kLog ? log1p(load(sums)) : 1.0F / load(sums));
    for (int64_t row = 0; row < count; ++row) {
      const float* x = in + row * length;
      float* y = out + row * length;
      map_row(y, length, [&, peak = peaks[row], sum = sums[row]](auto read) {
        return kLog ? (read(x) - peak) - sum : read(y) * sum;
      });
    }
  }
}

[[gnu::flatten]] void standardize(const Rows& rows, const Standardization& how) {
  const int64_t length = rows.length;
  const auto size = static_cast<float>(length);
  const int64_t group = rows_per_group(length);
  const float* scale = how.scale;
  const float* bias = how.bias;
  for (int64_t first = 0; first < rows.count; first += group) {
    const int64_t count = at_most(group, rows.count - first);
    const float* in = rows.in + first * length;
    float means[kLanes] = {};
    float factors[kLanes];
    for (int64_t row = 0; row < count && how.centered; ++row) {
      means[row] = fold_run(in + row * length, length, 0.0F, FoldSum{}, Unchanged{}) / size;
    }
    for (int64_t row = 0; row < count; ++row) {
      const auto square = [mean = means[row]](Floats x) { return (x - mean) * (x - mean); };
      const float variance = fold_run(in + row * length, length, 0.0F, FoldSum{}, square) / size;
      factors[row] = 1.0F / __builtin_sqrtf(variance + how.epsilon);
    }
    for (int64_t row = 0; row < count; ++row) {
      const float* x = in + row * length;
      float* y = rows.out + (first + row) * length;
      const auto unit = [x, mean = means[row], factor = factors[row]](auto read) {
        return (read(x) - mean) * factor;
      };
      if (scale != nullptr && bias != nullptr) {
        map_row(y, length, [&](auto read) { return unit(read) * read(scale) + read(bias); });
      } else if (scale != nullptr) {
        map_row(y, length, [&](auto read) { return unit(read) * read(scale); });
      } else if (bias != nullptr) {
        map_row(y, length, [&](auto read) { return unit(read) + read(bias); });
      } else {
        map_row(y, length, unit);
      }
      if (how.mean != nullptr) {
        how.mean[first + row] = means[row];
        how.inverse_deviation[first + row] = factors[row];
      }
    }
  }
}

// `of_unit(read, g)` is the gradient of the unit.
template <class OfUnit>
void pull_back_rows(const Rows& rows, const math::StandardizationGradient& how, OfUnit of_unit) {
  const int64_t length = rows.length;
  const int64_t group = rows_per_group(length);
  for (int64_t first = 0; first < rows.count; first += group) {
    const int64_t count = at_most(group, rows.count - first);
    float means[kLanes];
    float alongs[kLanes];
    for (int64_t row = 0; row < count; ++row) {
      const float* g = rows.in + (first + row) * length;
      const float* unit = how.unit + (first + row) * length;
      double sum = 0;
      double along = 0;
      for (int64_t i = 0; i < length;) {
        Floats sums = {};
        Floats products = {};
        // Few terms for each lane, so that a long row rounds no worse.
        for (const int64_t end = at_most(i + 32 * int64_t{kLanes}, length); i < end; i += kLanes) {
          const auto read = [&](const float* p) { return load_up_to(p + i, length - i); };
          const Floats term = of_unit(read, g);
          sums += term;
          products += term * read(unit);
        }
        sum += fold_lanes<float>(sums, FoldSum{});
        along += fold_lanes<float>(products, FoldSum{});
      }
      means[row] = how.centered ? static_cast<float>(sum / static_cast<double>(length)) : 0;
      alongs[row] = static_cast<float>(along / static_cast<double>(length));
    }
    for (int64_t row = 0; row < count; ++row) {
      const int64_t at = (first + row) * length;
      map_row(rows.out + at, length,
              [=, g = rows.in + at, unit = how.unit + at, mean = means[row], along = alongs[row],
               factor = how.inverse_deviation[first + row]](auto read) {
                return (of_unit(read, g) - read(unit) * along - mean) * factor;
              });
    }
  }
}

[[gnu::flatten]] void standardize_gradient(const Rows& rows,
                                           const math::StandardizationGradient& how) {
  if (how.scale == nullptr)
    return pull_back_rows(rows, how, [](auto read, const float* g) { return read(g); });
  // Rounded alike in both passes, so that the mean cancels a row of equal terms.
  pull_back_rows(rows, how, [scale = how.scale](auto read, const float* g) {
    return unfused(read(g) * read(scale));
  });
}

}  // namespace
}  // namespace recurra::RECURRA_ISA

namespace recurra {
RECURRA_KERNEL_TABLE(math::NormalizeKernels,
                     {.softmax = simd::softmax<false>,
                      .log_softmax = simd::softmax<true>,
                      .standardize = simd::standardize,
                      .standardize_gradient = simd::kSavesRoom ? nullptr
                                                               : simd::standardize_gradient})
}  // namespace recurra
