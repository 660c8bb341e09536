#include "kernels/reduce.h"

#include "kernels/simd/fold.h"

namespace recurra::RECURRA_ISA {
namespace {

using math::ReduceJob;
using math::ReduceKernel;
using math::Reduction;
using std::uint64_t;

// Rows folded one after another before the halves are combined.
constexpr int64_t kColumnBlock = 64;

template <class T, int kVectors>
struct Strip {
  Vec<T> vectors[kVectors];
};

/// Folds `rows` rows of `kVectors` vectors. A single vector may be partial, with `columns` lanes.
template <class T, int kVectors, class Fold>
Strip<T, kVectors> fold_strip(const T* x, int64_t rows, int64_t stride, int64_t columns) {
  Strip<T, kVectors> total;
  if (rows > kColumnBlock) {
    total = fold_strip<T, kVectors, Fold>(x, rows / 2, stride, columns);
    const auto rest =
        fold_strip<T, kVectors, Fold>(x + rows / 2 * stride, rows - rows / 2, stride, columns);
    for (int v = 0; v < kVectors; ++v) total.vectors[v] = Fold{}(total.vectors[v], rest.vectors[v]);
    return total;
  }
  const auto read = [&](int v) {
    return kVectors == 1 ? load_up_to(x, columns) : load(x + v * kLanesOf<T>);
  };
  Vec<T> held[kVectors];
#pragma GCC unroll 4
  for (int v = 0; v < kVectors; ++v) held[v] = read(v);
  for (int64_t row = 1; row < rows; ++row) {
    x += stride;
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) held[v] = Fold{}(held[v], read(v));
  }
#pragma GCC unroll 4
  for (int v = 0; v < kVectors; ++v) total.vectors[v] = held[v];
  return total;
}

template <class T, class Fold>
void reduce(const ReduceJob& job, T identity) {
  constexpr int64_t kStep = kLanesOf<T>;
  const auto* x = static_cast<const T*>(job.in);
  auto* out = static_cast<T*>(job.out);
  const auto finish = [divisor = static_cast<T>(job.divisor)](auto total) {
    if constexpr (static_cast<T>(0.5) != 0) total /= divisor;
    return total;
  };
  if (job.width == 1) {
    for (int64_t block = 0; block < job.blocks; ++block, x += job.length) {
      out[block] = finish(fold_run(x, job.length, identity, Fold{}, Unchanged{}));
    }
    return;
  }
  for (int64_t block = 0; block < job.blocks; ++block) {
    int64_t column = 0;
    for (; column + 4 * kStep <= job.columns; column += 4 * kStep) {
      const auto strip = fold_strip<T, 4, Fold>(x + column, job.length, job.width, 0);
      for (int v = 0; v < 4; ++v) store(out + column + v * kStep, finish(strip.vectors[v]));
    }
    for (; column < job.columns; column += kStep) {
      // The last vector overlaps the one before it, if there is one.
      if (column > 0 && column + kStep > job.columns) column = job.columns - kStep;
      const int64_t left = job.columns - column;
      const auto strip = fold_strip<T, 1, Fold>(x + column, job.length, job.width, left);
      store_up_to(out + column, finish(strip.vectors[0]), left);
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

}  // namespace
}  // namespace recurra::RECURRA_ISA

namespace recurra {
RECURRA_KERNEL_TABLE(math::ReduceKernels, {.find = simd::find_reduce_kernel})
}  // namespace recurra
