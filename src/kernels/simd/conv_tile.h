#pragma once

// The register tile of a convolution, and what is done to it before it is stored.

#include "kernels/convolution.h"
#include "kernels/simd/outer_product.h"

namespace recurra::RECURRA_ISA {

template <class T, int kRows, int kVectors>
struct ConvTile {
  Vec<T> sums[kRows][kVectors];

  /// Calls body(sum, row, vector) on each sum.
  template <class Body>
  [[gnu::always_inline]] void each(const Body& body) {
#pragma GCC unroll 32
    for (int index = 0; index < kRows * kVectors; ++index) {
      body(sums[index / kVectors][index % kVectors], index / kVectors, index % kVectors);
    }
  }

  /// Adds scalar(row) * vector(index) to each sum.
  template <class Scalar, class Vector>
  [[gnu::always_inline]] void add_outer_product(const Scalar& scalar, const Vector& vector) {
    RECURRA_ISA::add_outer_product<T, true>(
        sums, [&](int row) RECURRA_INLINE_LAMBDA { return splat<T>(scalar(row)); }, vector);
  }

  /// `slope(row, vector)` is called for kLeaky alone.
  template <class Slope>
  [[gnu::always_inline]] void activate(const ConvActivation& activation, const Slope& slope) {
    if (activation.kind == ConvActivation::kNone) return;
    const T a = activation.a;
    const T b = activation.b;
    if (activation.kind == ConvActivation::kClamp) {
      each([&](Vec<T>& x, int, int) RECURRA_INLINE_LAMBDA { x = clamped(x, a, b); });
    } else if (activation.kind == ConvActivation::kLeaky) {
      each([&](Vec<T>& x, int row, int v)
               RECURRA_INLINE_LAMBDA { x = x < 0 ? x * slope(row, v) : x; });
    } else if (activation.kind == ConvActivation::kHardSwish) {
      each([&](Vec<T>& x, int, int) RECURRA_INLINE_LAMBDA { x *= clamped<T>(x * a + b, 0, 1); });
    } else {
      each([&](Vec<T>& x, int, int) RECURRA_INLINE_LAMBDA { x = clamped<T>(x * a + b, 0, 1); });
    }
  }

  /// Adds the residual, activates and stores whole vectors, each at `offset(row, vector)`.
  template <class Offset, class Slope>
  [[gnu::always_inline]] void finish(const ConvBlock<T>& block, const Offset& offset,
                                     const Slope& slope) {
    if (const T* residual = block.residual) {
      each([&](Vec<T>& x, int row, int v)
               RECURRA_INLINE_LAMBDA { x += load(residual + offset(row, v)); });
    }
    activate(block.activation, slope);
    T* y = block.y;
    each([&](Vec<T>& x, int row, int v) RECURRA_INLINE_LAMBDA { store(y + offset(row, v), x); });
  }
};

/// As ConvTile::finish, for up to `count` lanes of one vector.
template <class T>
[[gnu::always_inline]] inline void finish_lanes(const ConvBlock<T>& block, Vec<T> sum,
                                                int64_t offset, int64_t count, Vec<T> slope) {
  ConvTile<T, 1, 1> tile{{{sum}}};
  if (block.residual != nullptr) tile.sums[0][0] += load_up_to(block.residual + offset, count);
  tile.activate(block.activation, [&](int, int) RECURRA_INLINE_LAMBDA { return slope; });
  store_up_to(block.y + offset, tile.sums[0][0], count);
}

}  // namespace recurra::RECURRA_ISA
