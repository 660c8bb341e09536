#pragma once

// Arithmetic on shapes and lists of axes.

#include <cstdint>
#include <span>

#include "recurra/tensor.h"

namespace recurra {

/// Counts negative axes from the end. Throws if one is outside the rank, or comes twice.
Shape normalize_axes(std::span<const std::int64_t> axes, int rank);

/// The place of `axis` in a list of axes, where an empty list means the first `count`; or -1.
int find_axis(std::span<const std::int64_t> axes, std::int64_t count, int axis, int rank);

/// The sizes of the axes from `begin` up to `end`.
inline Shape sub_shape(const Shape& shape, int begin, int end) {
  return Shape(std::span(shape.begin() + begin, shape.begin() + end));
}

inline Shape without_last(const Shape& shape, int count) {
  return sub_shape(shape, 0, shape.rank() - count);
}

inline Shape join_shapes(Shape first, const Shape& second) {
  for (const std::int64_t size : second) first.push_back(size);
  return first;
}

inline Shape resized(Shape shape, int axis, std::int64_t size) {
  shape[axis] = size;
  return shape;
}

/// The permutation that undoes this one.
inline Shape inverse(const Shape& permutation) {
  Shape undo = permutation;
  for (int axis = 0; axis < permutation.rank(); ++axis) undo[permutation[axis]] = axis;
  return undo;
}

}  // namespace recurra
