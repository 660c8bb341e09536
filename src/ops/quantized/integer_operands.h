#pragma once

// Brings the operands of quantised products to the form that the int8 kernels take.

#include <optional>

#include "kernels/narrow_gemm.h"
#include "ops/plan_context.h"

namespace recurra {

/// The ByteGrid of a scale and a zero point of uint8 or int8. Absent if the scale is.
Operand plan_grid(PlanContext& ctx, const Operand& scale, const Operand& zero);

/// The bytes of the points of a grid that are nearest to x, a float32, laid out in x's order.
Operand plan_bytes(PlanContext& ctx, const Operand& x, const Operand& grid);

/// The values of `x` along one axis of `shape`, if it broadcasts to that and varies along no other.
std::optional<Operand> along_axis(const Operand& x, const Shape& shape, int axis);

/// Bytes with the output channels first, and a scale and an optional zero point for each of those.
struct IntegerWeights {
  Operand bytes;
  Operand scales;
  Operand zeros;

  /// Checks the types. `scale` and `zero` broadcast to `bytes`, which has its channels along
  /// `axis`.
  IntegerWeights(const Operand& given, const Operand& scale, const Operand& zero, int axis);

  /// Packs them, once for a model's constants. The channels form `blocks` equal blocks, and each
  /// of those is filled up to `padded` columns.
  Operand pack(PlanContext& ctx, const IntegerGemm& kernels, int64_t blocks, int64_t padded) const;
};

}  // namespace recurra
