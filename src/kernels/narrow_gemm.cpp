#include "kernels/narrow_gemm.h"

#include <type_traits>

#include "kernels/isa.h"

namespace recurra {

template <class T>
const GemmKernels<T>& gemm_for_weights(Precision precision, std::int64_t depth) {
  constexpr std::int64_t kLeastDepth = 32;
  if constexpr (std::is_same_v<T, float>) {
    if (precision != Precision::kFp32 && depth >= kLeastDepth) {
      const auto& narrow = kernels<NarrowGemmKernels>();
      const bool dot = has_dot_product(precision);
      if (precision == Precision::kBf16) return dot ? narrow.bf16_dot : narrow.bf16;
      return dot ? narrow.int8_dot : narrow.int8;
    }
  }
  return kernels<GemmKernels<T>>();
}

template const GemmKernels<float>& gemm_for_weights(Precision, std::int64_t);
template const GemmKernels<double>& gemm_for_weights(Precision, std::int64_t);

}  // namespace recurra
