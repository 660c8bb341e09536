#include "kernels/narrow_gemm.h"

#include <algorithm>
#include <cstdlib>
#include <type_traits>

#include "kernels/isa.h"

namespace recurra {

bool rarely_saturate(const std::uint8_t* bytes, std::int64_t count, bool is_signed) {
  // With one pair in this many to mend, both kernels take as long.
  constexpr std::int64_t kRare = 128;
  if (!is_signed && std::all_of(bytes, bytes + count, [](int byte) { return byte <= 128; }))
    return true;
  const int flip = is_signed ? 128 : 0;
  std::int64_t large = 0;
  for (std::int64_t i = 0; i + 1 < count; i += 2) {
    large += std::abs((bytes[i] ^ flip) + (bytes[i + 1] ^ flip) - 256) > 128 ? 1 : 0;
  }
  return large * kRare <= count / 2;
}

const IntegerGemm& integer_gemm(bool narrow) {
  const auto& table = kernels<IntegerKernels>();
  if (has_dot_product(Precision::kInt8)) return table.dot;
  return narrow ? table.narrow : table.widened;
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
