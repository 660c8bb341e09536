#pragma once

#include <optional>

#include "base/dtype.h"
#include "recurra/tensor.h"

namespace recurra {

/// A tensor while a plan is made: a strided view of a buffer that has no address yet. The default
/// one is absent, which stands for an omitted input or a gradient of zero.
struct Operand {
  DType dtype = DType::kUndefined;
  int32_t buffer = -1;
  /// `offset` and `strides` count elements. A stride may be zero or negative.
  int64_t offset = 0;
  Shape shape;
  Shape strides;

  explicit operator bool() const { return buffer >= 0; }
  int rank() const { return shape.rank(); }
  int64_t elements() const { return shape.elements(); }
  /// Whether the elements lie in row-major order without gaps.
  bool is_dense() const;

  // Views, which cost nothing at run time. Axes and bounds must be valid, except where stated.
  Operand transposed(const Shape& permutation) const;
  Operand swapped(int64_t axis_a, int64_t axis_b) const;
  Operand sliced(int64_t axis, int64_t start, int64_t count, int64_t step = 1) const;
  /// Takes one position of an axis, and drops the axis.
  Operand indexed(int64_t axis, int64_t index) const;
  Operand unsqueezed(int64_t axis) const;
  /// Throws unless this shape broadcasts to `target`.
  Operand broadcast_to(const Shape& target) const;
  /// Nothing if the strides cannot express it; PlanContext::reshape then copies.
  std::optional<Operand> try_reshape(const Shape& target) const;
};

/// `operand` with axis `from` moved to position `to`.
Operand move_axis(const Operand& operand, int from, int to);

Shape dense_strides(const Shape& shape);
/// NumPy's broadcasting rule. Throws if the shapes do not fit.
Shape broadcast_shapes(const Shape& a, const Shape& b);
/// Counts a negative axis from the end. Throws if it is outside the rank.
int normalize_axis(int64_t axis, int rank);

}  // namespace recurra
