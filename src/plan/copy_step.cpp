#include "plan/copy_step.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/parallel.h"
#include "kernels/copy.h"

namespace recurra {
namespace {

/// The target's outermost axis that falls into even shares, or else its longest.
int axis_to_share(const Operand& to, int threads) {
  const auto merit = [&](int axis) {
    const int64_t ample = int64_t{8} * threads;
    return std::pair(std::min(to.shape[axis], ample), to.strides[axis]);
  };
  int best = 0;
  for (int axis = 1; axis < to.rank(); ++axis) {
    if (merit(axis) > merit(best)) best = axis;
  }
  return best;
}

}  // namespace

StepFunction copy_step(const Operand& from, const Operand& to, int threads) {
  const int64_t element_bytes = size_of(to.dtype);
  const int64_t bytes = to.elements() * element_bytes;
  const bool is_dense = from.is_dense() && to.is_dense();
  const bool has_rows = is_dense || (from.strides.back() == 1 && to.strides.back() == 1);
  // In multiply-adds, and on the low side: what another core has written is slower to read.
  threads = useful_threads(threads, static_cast<double>(has_rows ? bytes / 2 : 3 * to.elements()));
  if (threads == 1 && is_dense)
    return [bytes](const StepArgs& args) { std::memcpy(args.out(0), args.in(0), bytes); };
  if (threads == 1) {
    return [copy = StridedCopy(to.shape, from.strides, to.strides, element_bytes)](
               const StepArgs& args) { copy(args.in(0), args.out(0)); };
  }
  return [=, shape = to.shape, from_strides = from.strides, to_strides = to.strides,
          axis = axis_to_share(to, threads)](const StepArgs& args) {
    parallel_ranges(threads, shape[axis], 1, [&](int64_t begin, int64_t end) {
      Shape share = shape;
      share[axis] = end - begin;
      StridedCopy(share, from_strides, to_strides, element_bytes)(
          args.in<char>(0) + begin * from_strides[axis] * element_bytes,
          args.out<char>(0) + begin * to_strides[axis] * element_bytes);
    });
  };
}

}  // namespace recurra
