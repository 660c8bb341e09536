#include "kernels/narrow_gemm.h"

#include <algorithm>
#include <type_traits>

#include "kernels/isa.h"

namespace recurra {

bool fit_seven_bits(const std::uint8_t* bytes, std::int64_t count, bool is_signed) {
  return std::all_of(bytes, bytes + count, [shift = is_signed ? 64 : 0](std::uint8_t byte) {
    return static_cast<std::uint8_t>(byte + shift) <= 128;
  });
}

const IntegerGemm& integer_gemm(bool seven_bits) {
  const auto& table = kernels<IntegerKernels>();
  if (has_dot_product(Precision::kInt8)) return table.dot;
  return seven_bits ? table.seven_bits : table.eight_bits;
}

template <class T>
const GemmKernels<T>& gemm_for_weights(Precision precision, std::int64_t depth) {
  if constexpr (std::is_same_v<T, float>) {
    if (precision != Precision::kFp32 && depth >= kLeastNarrowDepth) {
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
