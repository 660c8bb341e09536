#include "kernels/chain.h"

#include "kernels/simd/vector.h"

namespace recurra::RECURRA_ISA {
namespace {

using math::Chain;
using math::Link;

/// Takes kCount vectors of the row through all the trips. One vector alone may be partial.
template <int kCount>
[[gnu::flatten]] void run_chain_columns(const Chain& chain, int64_t column) {
  const int64_t width = kCount > 1 ? kLanes : chain.columns - column;
  const auto each = [](const auto& body) { for_each_index<kCount>(body); };
  Floats value[kCount];
  Floats held[kCount];
  each([&](int64_t i) { value[i] = load_up_to(chain.first + column + i * kLanes, width); });
  for (int64_t trip = 0; trip < chain.trips; ++trip) {
    each([&](int i) { held[i] = value[i]; });
    for (const Link* link = chain.links; link != chain.links + chain.link_count; ++link) {
      const auto apply = [&](const auto& operand) {
        if (link->kind == Link::Kind::kMultiply) {
          each([&](int i) { value[i] *= operand(i); });
        } else if (link->kind == Link::Kind::kAdd) {
          each([&](int i) { value[i] += operand(i); });
        } else if (link->kind == Link::Kind::kSubtract) {
          each([&](int i) { value[i] -= operand(i); });
        } else if (link->kind == Link::Kind::kSubtractFrom) {
          each([&](int i) { value[i] = operand(i) - value[i]; });
        } else {
          each([&](int i) { value[i] = -value[i]; });
        }
      };
      if (link->operand == Link::kHeld) {
        apply([&](int i) { return held[i]; });
      } else if (const Chain::Input& input = chain.inputs[link->operand]; input.is_repeated) {
        apply([x = splat(input.data[trip * input.trip_stride])](int /*i*/) { return x; });
      } else {
        const float* const row = input.data + trip * input.trip_stride + column;
        apply([&](int64_t i) { return load_up_to(row + i * kLanes, width); });
      }
      if (link->is_held) each([&](int i) { held[i] = value[i]; });
    }
    float* const out = chain.out + trip * chain.out_trip_stride + column;
    each([&](int64_t i) { store_up_to(out + i * kLanes, value[i], width); });
  }
}

template <int kCount>
void run_chain_from(const Chain& chain, int64_t column) {
  constexpr int64_t kColumns = int64_t{kCount} * kLanes;
  for (; column + (kCount > 1 ? kColumns : 1) <= chain.columns; column += kColumns) {
    run_chain_columns<kCount>(chain, column);
  }
  if constexpr (kCount > 1) run_chain_from<kCount / 2>(chain, column);
}

void run_chain(const Chain& chain) { run_chain_from<kRegisters / 4>(chain, 0); }

}  // namespace
}  // namespace recurra::RECURRA_ISA

namespace recurra {
RECURRA_KERNEL_TABLE(math::ChainKernels, {.run = simd::run_chain})
}  // namespace recurra
