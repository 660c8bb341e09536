#include "kernels/roofline.h"

#include "kernels/simd/vector.h"

namespace recurra::RECURRA_ISA {
namespace {

int64_t multiply_add(int64_t rounds, float* sink) {
  // Enough independent chains to hide the latency on every port, with no spill.
  constexpr int kChains = kRegisters * 3 / 4;
  const Floats factor = splat(*sink * 0.0F + 0.5F);
  Floats chains[kChains];
#pragma GCC unroll 24
  for (int chain = 0; chain < kChains; ++chain) chains[chain] = factor + static_cast<float>(chain);
  for (int64_t round = 0; round < rounds; ++round) {
#pragma GCC unroll 24
    for (Floats& chain : chains) chain -= chain * factor;
  }
  Floats total = {};
#pragma GCC unroll 24
  for (const Floats& chain : chains) total += chain;
  *sink = sum_lanes<float>(total);
  return rounds * kChains * kLanes;
}

void read(const float* data, int64_t floats, int64_t passes, float* sink) {
  constexpr int kChains = 8;
  constexpr int64_t kBlock = RooflineKernels::kReadGrain;
  Ints chains[kChains] = {};
  for (int64_t pass = 0; pass < passes; ++pass) {
    const bool down = pass % 2 == 1;
    for (int64_t done = 0; done < floats; done += kBlock) {
      const float* block = data + (down ? floats - kBlock - done : done);
#pragma GCC unroll 64
      for (int64_t vector = 0; vector < kBlock / kLanes; ++vector) {
        chains[vector % kChains] |= Ints(load(block + vector * kLanes));
      }
    }
  }
  Ints total = {};
#pragma GCC unroll 8
  for (const Ints& chain : chains) total |= chain;
  *sink = sum_lanes<float>(Floats(total));
}

}  // namespace
}  // namespace recurra::RECURRA_ISA

namespace recurra {
RECURRA_KERNEL_TABLE(RooflineKernels, {.multiply_add = simd::multiply_add, .read = simd::read})
}  // namespace recurra
