#include "ops/math/memory_order.h"

#include <cstdlib>
#include <numeric>
#include <utility>

namespace recurra::math {

Shape memory_order(const Shape& shape, const Shape& strides) {
  Shape order = shape;
  std::iota(order.begin(), order.end(), 0);
  for (int i = 0; i < shape.rank(); ++i) {
    for (int j = i + 1; j < shape.rank() && shape[i] > 1; ++j) {
      if (shape[j] > 1 && std::abs(strides[order[j]]) > std::abs(strides[order[i]])) {
        std::swap(order[i], order[j]);
      }
    }
  }
  return order;
}

}  // namespace recurra::math
