#pragma once

#include <array>

#include "ops/operand.h"

namespace recurra {

/// Starts, ends, axes and steps, as in Slice's inputs. The last two may be empty.
using SliceBounds = std::array<Shape, 4>;

/// The view that Slice takes. Throws if the bounds are malformed.
Operand slice(Operand data, const SliceBounds& bounds);

}  // namespace recurra
