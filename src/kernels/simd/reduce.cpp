#include "kernels/reduce.h"

#include "kernels/simd/fold.h"
#include "kernels/simd/transpose.h"

namespace recurra::RECURRA_ISA {
namespace {

using math::ReduceJob;
using math::ReduceKernel;
using math::Reduction;
using std::uint64_t;

// A panel's totals stay in the first-level cache while its rows are read in the order of memory.
constexpr int kPanelVectors = 2048 / kVectorBytes;
// Rows folded one after another before the halves are combined.
constexpr int64_t kPanelRows = 256;

/// Some columns of a matrix. The last vector overlaps the one before it, or if alone is partial.
template <class T>
struct Panel {
  int64_t stride;
  int64_t columns;

  int64_t vectors() const { return ceil_div(columns, kLanesOf<T>); }
  int64_t column_of(int64_t vector) const {
    return at_least<int64_t>(at_most(vector * kLanesOf<T>, columns - kLanesOf<T>), 0);
  }
};

template <int kRows, class Fold, class T, class Read>
[[gnu::always_inline]] inline Vec<T> fold_rows(const T* x, int64_t stride, Read read) {
  if constexpr (kRows == 1) {
    return read(x);
  } else {
    return Fold{}(fold_rows<kRows / 2, Fold>(x, stride, read),
                  fold_rows<kRows / 2, Fold>(x + kRows / 2 * stride, stride, read));
  }
}

template <class Fold, class T>
void fold_panel(const T* x, int64_t rows, Panel<T> panel, T identity, Vec<T>* totals);

template <class Fold, class T>
[[gnu::noinline]] void fold_panel_halves(const T* x, int64_t rows, Panel<T> panel, T identity,
                                         Vec<T>* totals) {
  Vec<T> rest[kPanelVectors];
  const int64_t half = rows / 16 * 8;
  fold_panel<Fold>(x, half, panel, identity, totals);
  fold_panel<Fold>(x + half * panel.stride, rows - half, panel, identity, rest);
  for (int64_t v = 0; v < panel.vectors(); ++v) totals[v] = Fold{}(totals[v], rest[v]);
}

template <class Fold, class T>
void fold_panel(const T* x, int64_t rows, Panel<T> panel, T identity, Vec<T>* totals) {
  if (rows > kPanelRows) {
    fold_panel_halves<Fold>(x, rows, panel, identity, totals);
    return;
  }
  const int64_t vectors = panel.vectors();
  const int64_t stride = panel.stride;
  if (panel.columns < kLanesOf<T>) {
    const auto read = [&](const T* from) { return load_first(from, panel.columns); };
    Vec<T> total = splat(identity);
    for (; rows >= 2; rows -= 2, x += 2 * stride)
      total = Fold{}(total, fold_rows<2, Fold>(x, stride, read));
    totals[0] = rows > 0 ? Fold{}(total, read(x)) : total;
    return;
  }
  const auto read = [](const T* from) { return load(from); };
  for (int64_t v = 0; v < vectors; ++v) {
    const T* column = x + panel.column_of(v);
    Vec<T> total = splat(identity);
    for (int64_t row = 0; row < rows % 8; ++row) total = Fold{}(total, load(column + row * stride));
    totals[v] = total;
  }
  for (int64_t row = rows % 8; row < rows; row += 8) {
    for (int64_t v = 0; v < vectors; ++v) {
      const T* column = x + row * stride + panel.column_of(v);
      totals[v] = Fold{}(totals[v], fold_rows<8, Fold>(column, stride, read));
    }
  }
}

/// Folds as many short runs as a vector has lanes, each to the same bits as `fold_run` gives.
template <class Fold>
[[gnu::always_inline]] inline Floats fold_runs(const float* x, int64_t length, float identity) {
  Floats totals[kLanes];
  if (length == kLanes / 2) {
    for_each_index<kLanes / 2>([&](int64_t run) RECURRA_INLINE_LAMBDA {
      totals[run] =
          Fold{}(load_halves(x + run * length, x + (run + length) * length), splat(identity));
    });
    return fold_each<float, kLanes / 4>(totals, Fold{});
  }
  const auto fold_all = [&](int64_t count) RECURRA_INLINE_LAMBDA {
    for_each_index<kLanes>([&](int run) RECURRA_INLINE_LAMBDA {
      totals[run] = fold_block(x + run * count, count, identity, Fold{}, Unchanged{});
    });
  };
  // A length that the compiler knows leaves no branch.
  if (length == kLanes) {
    fold_all(kLanes);
  } else if (length == 2 * kLanes) {
    fold_all(2 * kLanes);
  } else if (length < kLanes) {
    fold_all(length);
  } else {
    for (int run = 0; run < kLanes; ++run) {
      totals[run] = fold_block(x + run * length, length, identity, Fold{}, Unchanged{});
    }
  }
  return fold_each<float>(totals, Fold{});
}

template <class T, class Fold>
void reduce(const ReduceJob& job, T identity) {
  constexpr int64_t kPanelColumns = int64_t{kPanelVectors} * kLanesOf<T>;
  const auto* x = static_cast<const T*>(job.in);
  auto* out = static_cast<T*>(job.out);
  [[maybe_unused]] const auto divisor = static_cast<T>(job.divisor);
  const auto finish = [=](auto total) {
    if constexpr (static_cast<T>(0.5) != 0) total /= divisor;
    return total;
  };
  if (job.width == 1) {
    int64_t block = 0;
    if constexpr (sizeof(T) == sizeof(float)) {
      for (; job.length <= 8 * kLanes && block + kLanes <= job.blocks; block += kLanes) {
        store(out + block, finish(fold_runs<Fold>(x, job.length, identity)));
        x += kLanes * job.length;
      }
    }
    for (; block < job.blocks; ++block, x += job.length) {
      out[block] = finish(fold_run(x, job.length, identity, Fold{}, Unchanged{}));
    }
    return;
  }
  for (int64_t block = 0; block < job.blocks; ++block) {
    for (int64_t first = 0; first < job.columns; first += kPanelColumns) {
      const Panel<T> panel = {job.width, at_most(kPanelColumns, job.columns - first)};
      Vec<T> totals[kPanelVectors];
      fold_panel<Fold>(x + first, job.length, panel, identity, totals);
      for (int64_t v = 0; v < panel.vectors(); ++v) {
        store_up_to(out + first + panel.column_of(v), finish(totals[v]), panel.columns);
      }
    }
    x += job.length * job.width;
    out += job.width;
  }
}

template <class T>
constexpr T kHighest = static_cast<T>(kInfinity);
template <>
constexpr int64_t kHighest<int64_t> = INT64_MAX;
template <>
constexpr uint64_t kHighest<uint64_t> = UINT64_MAX;
// For integers, the complement of the highest.
template <class T>
constexpr T kLowest = -kHighest<T> - 1;

/// `Wrapping` adds and multiplies to the same bits as T, but has no overflow.
template <class T, class Wrapping = T>
ReduceKernel find_typed(Reduction reduction) {
  switch (reduction) {
    case Reduction::kSum:
      return [](const ReduceJob& job) { reduce<Wrapping, FoldSum>(job, 0); };
    case Reduction::kProduct:
      return [](const ReduceJob& job) { reduce<Wrapping, FoldProduct>(job, 1); };
    case Reduction::kMax:
      return [](const ReduceJob& job) { reduce<T, FoldMax>(job, kLowest<T>); };
    default:
      return [](const ReduceJob& job) { reduce<T, FoldMin>(job, kHighest<T>); };
  }
}

ReduceKernel find_reduce_kernel(Reduction reduction, DType dtype) {
  if (dtype == DType::kFloat32) return find_typed<float>(reduction);
  if (dtype == DType::kFloat64) return find_typed<double>(reduction);
  return dtype == DType::kInt64 ? find_typed<int64_t, uint64_t>(reduction)
                                : find_typed<uint64_t>(reduction);
}

void running_sums(const float* x, float* y, int64_t rows, int64_t step, int64_t columns) {
  constexpr int64_t kWidth = kLanesOf<double>;
  constexpr int64_t kPanel = 512;
  constexpr int64_t kBand = 4;
  using Narrow [[gnu::vector_size(kVectorBytes / 2)]] = float;
  double totals[kPanel];
  for (int64_t first = 0; first < columns; first += kPanel) {
    const int64_t count = at_most(columns - first, kPanel);
    // The totals stay in registers for a few rows at a time.
    for (int64_t top = 0; top < rows; top += kBand) {
      const int64_t height = at_most(rows - top, kBand);
      for (int64_t i = 0; i < count; i += kWidth) {
        // The last vector overlaps the one before it, and has totals of its own.
        int64_t at = top * step + at_most(first + i, columns - kWidth);
        Vec<double> sums = top == 0 ? Vec<double>{} : load(totals + i);
#pragma GCC unroll 4
        for (int64_t row = 0; row < kBand && row < height; ++row, at += step) {
          Vec<double> terms;
          for_each_index<kWidth>([&](int lane)
                                     RECURRA_INLINE_LAMBDA { terms[lane] = x[at + lane]; });
          sums += terms;
          const Narrow narrow = __builtin_convertvector(sums, Narrow);
          __builtin_memcpy(y + at, &narrow, sizeof narrow);
        }
        store(totals + i, sums);
      }
    }
  }
}

}  // namespace
}  // namespace recurra::RECURRA_ISA

namespace recurra {
RECURRA_KERNEL_TABLE(math::ReduceKernels,
                     {.find = simd::find_reduce_kernel,
                      .running_sums = simd::kSavesRoom ? nullptr : simd::running_sums})
}  // namespace recurra
