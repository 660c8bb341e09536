#pragma once

#include "ops/operand.h"

namespace recurra::math {

/// The permutation that puts a view's axes in the order in which they lie in memory. Axes of size 1
/// keep their places.
Shape memory_order(const Shape& shape, const Shape& strides);

}  // namespace recurra::math
