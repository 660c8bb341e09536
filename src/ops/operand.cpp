#include "ops/operand.h"

#include <algorithm>
#include <utility>

namespace recurra {

bool Operand::is_dense() const {
  int64_t expected = 1;
  for (int axis = rank() - 1; axis >= 0; --axis) {
    if (shape[axis] != 1 && strides[axis] != expected) return elements() == 0;
    expected *= shape[axis];
  }
  return true;
}

Operand Operand::transposed(const Shape& permutation) const {
  Operand view = *this;
  for (int axis = 0; axis < rank(); ++axis) {
    view.shape[axis] = shape[permutation[axis]];
    view.strides[axis] = strides[permutation[axis]];
  }
  return view;
}

Operand Operand::swapped(int64_t axis_a, int64_t axis_b) const {
  Operand view = *this;
  std::swap(view.shape[axis_a], view.shape[axis_b]);
  std::swap(view.strides[axis_a], view.strides[axis_b]);
  return view;
}

Operand Operand::sliced(int64_t axis, int64_t start, int64_t count, int64_t step) const {
  Operand view = *this;
  view.shape[axis] = count;
  if (count > 0) view.offset += start * strides[axis];
  if (count > 1) view.strides[axis] *= step;
  return view;
}

Operand Operand::indexed(int64_t axis, int64_t index) const {
  Operand view = sliced(axis, index, 1);
  view.shape.erase(axis);
  view.strides.erase(axis);
  return view;
}

Operand Operand::unsqueezed(int64_t axis) const {
  Operand view = *this;
  view.shape.insert(axis, 1);
  view.strides.insert(axis, axis < rank() ? strides[axis] * shape[axis] : 1);
  return view;
}

Operand Operand::broadcast_to(const Shape& target) const {
  Operand view = *this;
  view.shape = view.strides = target;
  const int added = target.rank() - rank();
  bool fits = added >= 0;
  for (int axis = 0; fits && axis < target.rank(); ++axis) {
    const int64_t own = axis < added ? 1 : shape[axis - added];
    fits = own == target[axis] || own == 1;
    view.strides[axis] = own == 1 ? 0 : strides[axis - added];
  }
  if (!fits) {
    fail("shape ", shape, " does not broadcast to ", target,
         ". Counting from the last axis, each size must be equal or 1.");
  }
  return view;
}

std::optional<Operand> Operand::try_reshape(const Shape& target) const {
  if (target.elements() != elements()) {
    fail("cannot reshape ", shape, " to ", target,
         ": the numbers of elements differ. Check the shapes fed against those the model expects.");
  }
  Operand view = *this;
  view.shape = target;
  view.strides = dense_strides(target);
  if (is_dense()) return view;
  // From the last axis: each new axis takes its share of a run of evenly spaced elements.
  int next = rank() - 1;
  int64_t run = 1;
  int64_t stride = 1;
  for (int axis = target.rank() - 1; axis >= 0; --axis) {
    for (; run % target[axis] != 0; --next) {
      if (shape[next] == 1) continue;
      if (run == 1) stride = strides[next];
      if (strides[next] != stride * run) return std::nullopt;
      run *= shape[next];
    }
    view.strides[axis] = stride;
    stride *= target[axis];
    run /= target[axis];
  }
  return view;
}

Operand move_axis(const Operand& operand, int from, int to) {
  Operand view = operand;
  view.shape.erase(from);
  view.strides.erase(from);
  view.shape.insert(to, operand.shape[from]);
  view.strides.insert(to, operand.strides[from]);
  return view;
}

Shape dense_strides(const Shape& shape) {
  Shape strides = shape;
  int64_t stride = 1;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    strides[axis] = stride;
    stride *= std::max<int64_t>(shape[axis], 1);
  }
  return strides;
}

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  const Shape& shorter = a.rank() < b.rank() ? a : b;
  Shape result = a.rank() < b.rank() ? b : a;
  for (int axis = 0; axis < shorter.rank(); ++axis) {
    int64_t& dim = result[axis + result.rank() - shorter.rank()];
    if (dim == 1) {
      dim = shorter[axis];
    } else if (shorter[axis] != 1 && shorter[axis] != dim) {
      fail("shapes ", a, " and ", b,
           " do not broadcast. Counting from the last axis, sizes must be equal or 1.");
    }
  }
  return result;
}

int normalize_axis(int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) {
    fail("axis ", axis, " is out of range for a tensor of rank ", rank,
         ". Check the rank of the input.");
  }
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

}  // namespace recurra
