#include "kernels/paired_product.h"

#include "kernels/simd/outer_product.h"
#include "kernels/simd/strided.h"

namespace recurra::RECURRA_ISA {
namespace {

// kVectors of units of each gate, from `unit` on. Past the end, it repeats the last vector.
template <int kSteps, int kGates, int kVectors>
[[gnu::always_inline]] inline void multiply_paired_tile(const PairedProduct& p, int64_t unit) {
  constexpr int kGroups = kGates * kVectors;
  const auto first = static_cast<std::uint64_t>(unit) / kLanes;
  const auto last = static_cast<std::uint64_t>(p.end - 1) / kLanes;
  const auto per_gate = static_cast<std::uint64_t>(p.padded) / kLanes;
  const auto each_group = [&](const auto& body) RECURRA_INLINE_LAMBDA {
    for_each_index<kGroups>([&](int group) RECURRA_INLINE_LAMBDA {
      const auto vector = group % kVectors == 0 ? first : at_most(first + group % kVectors, last);
      body(group, static_cast<int64_t>(group / kVectors * per_gate + vector));
    });
  };
  const float* b[kGroups];
  Floats sums[kSteps][kGroups];
  each_group([&](int group, int64_t at) RECURRA_INLINE_LAMBDA {
    b[group] = opaque(p.b.data + at * p.b.group_stride);
    sums[kSteps - 1][group] = Floats{};
    sums[0][group] = kSteps > 1 || p.resumed == nullptr ? Floats{} : load(p.resumed + at * kLanes);
  });
  for (int64_t gate = 0; gate < (kGates == 1 ? p.depth_gates : 1); ++gate) {
    const int64_t shift = gate * (p.padded - p.units);
    const int64_t end = gate * p.units + p.depth_end;
#pragma GCC unroll 2
    for (int64_t k = gate * p.units + p.depth_begin; k < end; ++k) {
      add_outer_product<float>(
          sums,
          [&](int step)
              RECURRA_INLINE_LAMBDA { return splat((step == 0 ? p.a : p.next_a)[shift + k]); },
          [&](int group) RECURRA_INLINE_LAMBDA {
            return kSteps == 1 ? load(b[group] + k * kLanes) : load_once(b[group] + k * kLanes);
          });
    }
  }
  if (kSteps == 1 && p.addend != nullptr) {
    each_group([&](int group, int64_t at)
                   RECURRA_INLINE_LAMBDA { sums[0][group] += load(p.addend + at * kLanes); });
  }
  each_group([&](int group, int64_t at) RECURRA_INLINE_LAMBDA {
    store(p.c + at * kLanes, sums[0][group]);
    if constexpr (kSteps > 1) store(p.next_c + at * kLanes, sums[1][group]);
  });
}

template <int kSteps, int kGates>
[[gnu::noinline]] void multiply_paired_tiles(const PairedProduct& p) {
  // Enough sums to hide the FMA's latency.
  constexpr int kVectors = kGates == 3 ? 2 : 8 / kSteps / kGates;
  const int64_t tiles = ceil_div(p.end - p.begin, kVectors * kLanes);
  for (int64_t done = 0; done < tiles; ++done) {
    const int64_t tile = p.backwards ? tiles - 1 - done : done;
    multiply_paired_tile<kSteps, kGates, kVectors>(p, p.begin + tile * kVectors * kLanes);
  }
}

template <int kGates>
void multiply_paired_gates(const PairedProduct& p) {
  p.next_c == nullptr ? multiply_paired_tiles<1, kGates>(p) : multiply_paired_tiles<2, kGates>(p);
}

void multiply_paired(const PairedProduct& p) {
  if (p.column_gates == 4) return multiply_paired_gates<4>(p);
  if (p.column_gates == 3) return multiply_paired_gates<3>(p);
  multiply_paired_gates<1>(p);
}

}  // namespace
}  // namespace recurra::RECURRA_ISA

namespace recurra {
RECURRA_KERNEL_TABLE(PairedKernels, {simd::kSavesRoom ? nullptr : simd::multiply_paired})
}  // namespace recurra
