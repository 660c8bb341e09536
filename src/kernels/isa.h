#pragma once

#include <cstdint>

namespace recurra {

enum class Isa : std::uint8_t { kBaseline, kNeon, kAvx2, kAvx512 };

/// The best instruction set of this CPU, capped by RECURRA_ISA. Chosen once per process.
Isa active_isa();
const char* name_of(Isa isa);

/// A family's table of function pointers for one instruction set. Each file in simd/ is compiled
/// once per set, and defines this with RECURRA_KERNEL_TABLE.
template <class Table, Isa kIsa>
const Table& kernel_table();

/// Whether a family has the baseline's table alone. Those for float64 do in the library for
/// inference, where they would take much room and seldom run.
template <class Table>
inline constexpr bool kIsBaselineOnly = false;
#ifdef RECURRA_INFERENCE_ONLY
template <template <class> class Family>
inline constexpr bool kIsBaselineOnly<Family<double>> = true;
#endif

/// The table for the active instruction set.
template <class Table>
const Table& kernels() {
  if constexpr (!kIsBaselineOnly<Table>) {
    [[maybe_unused]] const Isa isa = active_isa();
#if defined(__x86_64__)
#ifndef RECURRA_WITHOUT_AVX512
    if (isa == Isa::kAvx512) return kernel_table<Table, Isa::kAvx512>();
#endif
    if (isa == Isa::kAvx2) return kernel_table<Table, Isa::kAvx2>();
#elif defined(__aarch64__)
    if (isa == Isa::kNeon) return kernel_table<Table, Isa::kNeon>();
#endif
  }
  return kernel_table<Table, Isa::kBaseline>();
}

}  // namespace recurra
