#include "ops/shapes.h"

#include <algorithm>

#include "ops/operand.h"

namespace recurra {

Shape normalize_axes(std::span<const int64_t> axes, int rank) {
  Shape result;
  for (const int64_t given : axes) {
    const int axis = normalize_axis(given, rank);
    if (std::ranges::find(result, axis) != result.end()) {
      fail("axis ", axis, " is listed twice. List each axis once.");
    }
    result.push_back(axis);
  }
  return result;
}

}  // namespace recurra
