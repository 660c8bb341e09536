#include "kernels/narrow_gemm.h"

#include <type_traits>

#include "kernels/isa.h"

#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

namespace recurra {
namespace {

bool has_dot_product([[maybe_unused]] Precision precision) {
  [[maybe_unused]] const Isa isa = active_isa();
#if defined(RECURRA_EMULATE_AVX512)
  return isa == Isa::kAvx512;  // the instructions are spelled out in this build
#elif defined(__x86_64__)
  if (isa != Isa::kAvx512) return false;
  return precision == Precision::kInt8 ? __builtin_cpu_supports("avx512vnni") != 0
                                       : __builtin_cpu_supports("avx512bf16") != 0;
#elif defined(__aarch64__) && defined(__linux__)
  return isa == Isa::kNeon && precision == Precision::kInt8 &&
         (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#else
  return false;
#endif
}

}  // namespace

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
