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

int find_axis(std::span<const int64_t> axes, int64_t count, int axis, int rank) {
  if (axes.empty()) return axis < count ? axis : -1;
  const auto found =
      std::ranges::find_if(axes, [&](int64_t a) { return normalize_axis(a, rank) == axis; });
  return found == axes.end() ? -1 : static_cast<int>(found - axes.begin());
}

}  // namespace recurra
