#pragma once

#include "ops/window/window.h"

namespace recurra {

// Pools are separable, so they go one axis at a time. Operands are float32 or float64.

enum class Pooling : std::uint8_t { kMaximum, kSum, kMean, kMeanWithPadding };

Operand plan_pool(PlanContext& ctx, Operand x, const Window& window, Pooling pooling);
/// The transpose of a sum or a mean.
Operand plan_pool_gradient(PlanContext& ctx, Operand dy, const Window& window, Pooling pooling);

struct Maxima {
  Operand values;
  /// Into all of x, flattened; -1 for a window that lies wholly in the padding.
  Operand indices;
};

/// The first maximum of each window. `column_major` reverses the order of the spatial axes in the
/// indices.
Maxima plan_maxima(PlanContext& ctx, const Operand& x, const Window& window, bool column_major);
Operand plan_maxima_gradient(PlanContext& ctx, const Operand& x, Operand dy, const Window& window);

}  // namespace recurra
