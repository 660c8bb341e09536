#include "ops/description.h"

#include "ops/operand.h"

namespace recurra {

int AxisQuery::first_input_axis(int64_t given) const {
  return normalize_axis(given, node.input(0).shape.rank());
}

std::optional<AxisPosition> reshaped_position(const Shape& from, const Shape& to, AxisPosition at,
                                              int64_t extent) {
  if (to.elements() == 0) return std::nullopt;
  // A reshape keeps the distance, in elements, from one position of the index to the next.
  const int64_t stride = dense_strides(from)[at.axis] * at.inner;
  const Shape strides = dense_strides(to);
  for (int axis = 0; axis < to.rank(); ++axis) {
    if (stride % strides[axis] != 0) continue;
    const int64_t inner = stride / strides[axis];
    if (to[axis] % (inner * extent) == 0) return AxisPosition{axis, inner};
  }
  return std::nullopt;
}

std::vector<ProductWork> one_product(const TypedNode& node, const Shape& per, double depth) {
  const Tensor* weights = node.constant(1);
  return {{static_cast<double>(per.elements()) * depth,
           weights != nullptr ? static_cast<double>(weights->bytes()) : 0}};
}

}  // namespace recurra
