#include "kernels/isa.h"

#include <algorithm>
#include <cstdlib>
#include <string_view>

#include "base/error.h"
#include "base/locks.h"
#include "base/os/cores.h"
#include "kernels/narrow_gemm.h"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

namespace recurra {
namespace {

Isa best_isa() {
#if defined(__x86_64__)
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") ||
      !__builtin_cpu_supports("f16c")) {
    return Isa::kBaseline;
  }
#if defined(RECURRA_WITHOUT_AVX512)
  return Isa::kAvx2;
#elif defined(RECURRA_EMULATE_AVX512)
  // A test build, in which the 16-lane kernels are compiled to AVX2 instructions.
  return Isa::kAvx512;
#else
  return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                 __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")
             ? Isa::kAvx512
             : Isa::kAvx2;
#endif
#elif defined(__aarch64__)
  return Isa::kNeon;
#else
  return Isa::kBaseline;
#endif
}

Isa choose_isa() {
  const Isa best = best_isa();
  const char* const cap = std::getenv("RECURRA_ISA");
  if (cap == nullptr || *cap == '\0') return best;
  for (const Isa isa : {Isa::kBaseline, Isa::kNeon, Isa::kAvx2, Isa::kAvx512}) {
    if (std::string_view(cap) != name_of(isa)) continue;
    // On x86, the set no wider than NEON is the baseline.
    return isa == Isa::kNeon && best != Isa::kNeon ? Isa::kBaseline : std::min(isa, best);
  }
  fail("RECURRA_ISA is ", quote(cap), ". Set it to avx512, avx2, neon or baseline, or unset it.");
}

}  // namespace

Isa active_isa() {
  return once([] { return choose_isa(); });
}

bool has_avx_vnni() {
#if defined(__x86_64__)
  // Asked once, for a virtual machine takes microseconds to answer.
  return once([] {
    unsigned int features[4] = {};
    return __get_cpuid_count(7, 1, features, features + 1, features + 2, features + 3) != 0 &&
           (features[0] >> 4 & 1U) != 0;
  });
#else
  return false;
#endif
}

bool has_dot_product([[maybe_unused]] Precision precision) {
  [[maybe_unused]] const Isa isa = active_isa();
#if defined(RECURRA_EMULATE_AVX512)
  return isa == Isa::kAvx512;  // the instructions are spelled out in this build
#elif defined(__x86_64__)
  // Capped to AVX2, a CPU with AVX-512 stands for the many that have no VNNI.
  if (isa == Isa::kAvx2)
    return precision == Precision::kInt8 && best_isa() == isa && has_avx_vnni();
  if (isa != Isa::kAvx512) return false;
  return precision == Precision::kInt8 ? __builtin_cpu_supports("avx512vnni") != 0
                                       : __builtin_cpu_supports("avx512bf16") != 0;
#else
  return isa == Isa::kNeon && precision == Precision::kInt8 && cores_have_sdot();
#endif
}

const char* name_of(Isa isa) {
  constexpr const char* kNames[] = {"baseline", "neon", "avx2", "avx512"};
  return kNames[static_cast<int>(isa)];
}

}  // namespace recurra
