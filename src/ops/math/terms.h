#pragma once

// The notation that formulas are written in.

#include <cstdint>
#include <limits>

#include "kernels/reduce.h"
#include "ops/math/formula.h"

namespace recurra::math {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

inline Term apply(Primitive primitive, Term a, Term b = {}, Term c = {}) {
  return Formula::apply(primitive, a, b, c);
}

inline Term operator-(Term a) { return apply(Primitive::kNeg, a); }
inline Term operator+(Term a, Term b) { return apply(Primitive::kAdd, a, b); }
inline Term operator-(Term a, Term b) { return apply(Primitive::kSub, a, b); }
inline Term operator*(Term a, Term b) { return apply(Primitive::kMul, a, b); }
inline Term operator/(Term a, Term b) { return apply(Primitive::kDiv, a, b); }
inline Term operator<(Term a, Term b) { return apply(Primitive::kLess, a, b); }
inline Term operator<=(Term a, Term b) { return apply(Primitive::kLessOrEqual, a, b); }
inline Term operator>(Term a, Term b) { return b < a; }
inline Term operator>=(Term a, Term b) { return b <= a; }
inline Term equal(Term a, Term b) { return apply(Primitive::kEqual, a, b); }

// For truths.
inline Term both(Term a, Term b) { return a * b; }
inline Term either(Term a, Term b) { return apply(Primitive::kMax, a, b); }
inline Term negation(Term a) { return equal(a, 0); }

inline Term abs(Term a) { return apply(Primitive::kAbs, a); }
inline Term sqrt(Term a) { return apply(Primitive::kSqrt, a); }
inline Term exp(Term a) { return apply(Primitive::kExp, a); }
inline Term log(Term a) { return apply(Primitive::kLog, a); }
inline Term sigmoid(Term a) { return apply(Primitive::kSigmoid, a); }
inline Term tanh(Term a) { return apply(Primitive::kTanh, a); }
inline Term square(Term a) { return a * a; }
inline Term clip(Term a, Term low, Term high) { return apply(Primitive::kClip, a, low, high); }
/// At least one of `yes` and `no` is a tensor.
inline Term select(Term truth, Term yes, Term no) {
  return apply(Primitive::kSelect, truth, yes, no);
}
inline Term cast(Term a, DType dtype) { return a.formula().cast(a, dtype); }
inline Term reshape(Term a, const Shape& shape) { return a.formula().reshape(a, shape); }
/// The same values in float64 if they are integers.
inline Term as_real(Term a) { return is_float(a.dtype()) ? a : cast(a, DType::kFloat64); }
/// 1 or -1 times `size`, or 0 where `a` is 0 or NaN.
inline Term times_sign(Term size, Term a) { return select(a > 0, size, select(a < 0, -size, 0)); }

/// Bit i stands for axis i.
using AxisSet = std::uint32_t;
constexpr bool has_axis(AxisSet axes, int64_t axis) { return (axes >> axis & 1U) != 0; }
/// The axes from `first` to the last.
constexpr AxisSet axes_from(int first, int rank) { return (1U << rank) - (1U << first); }
/// All axes if the list is empty. Throws if one is out of range.
AxisSet to_axis_set(const std::vector<int64_t>& axes, int rank);
/// The shape with a size of 1 along `axes`.
Shape reduced_shape(Shape shape, AxisSet axes);
/// How many elements are reduced into each result.
int64_t reduced_count(const Shape& shape, AxisSet axes);
/// Whether the tensor has elements, and those that are reduced together are adjacent.
bool reduces_rows(const Shape& shape, AxisSet axes);

// These keep the reduced axes, with a size of 1.
Term reduce(Reduction reduction, Term a, AxisSet axes);
inline Term sum(Term a, AxisSet axes) { return reduce(Reduction::kSum, a, axes); }
Term mean(Term a, AxisSet axes);
/// The gradient of a tensor of shape `target`, from that of its broadcast.
Term sum_to(Term a, const Shape& target);

/// Sets the gradient of an input if it is wanted and present, summing over broadcast axes.
void set_gradient(const Gradients& gradients, int index, Term gradient);

}  // namespace recurra::math
