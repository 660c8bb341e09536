#include "kernels/frames.h"

#include "kernels/simd/vector.h"

namespace recurra::RECURRA_ISA {
namespace {

template <int... kLane>
Floats reversed(Floats x) {
  if constexpr (sizeof...(kLane) < kLanes) {
    return reversed<sizeof...(kLane), kLane...>(x);
  } else {
    return __builtin_shufflevector(x, x, kLane...);
  }
}

void fold(const float* front, const float* back, float sign, int64_t count, float* to) {
  for (int64_t next = 0; next < count; next += kLanes) {
    const int64_t i = at_most(next, count - kLanes);
    store(to + i, load(front + i) + sign * reversed(load(back - i - (kLanes - 1))));
  }
}

}  // namespace
}  // namespace recurra::RECURRA_ISA

namespace recurra {

RECURRA_KERNEL_TABLE(FrameKernels, {simd::fold})

}  // namespace recurra
