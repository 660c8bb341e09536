#include "ops/tensor/lattice.h"

#include <algorithm>
#include <cstdlib>

namespace recurra {
namespace {

constexpr int kMostLoops = 6;
/// No axis is longer, and sums of a few differences cannot overflow.
constexpr int64_t kLargestIndex = int64_t{1} << 56;
/// Longer lists are looked at once per model rather than once per plan.
constexpr int64_t kShortList = 64;

/// Fills in Lattice's table.
void find_loops(const int64_t* tuples, int64_t count, int64_t width, int64_t* table) {
  std::fill_n(table, (1 + kMostLoops) * (1 + width), 0);
  table[0] = -1;
  if (std::any_of(tuples, tuples + count * width,
                  [](int64_t index) { return index < -kLargestIndex || index > kLargestIndex; })) {
    return;
  }
  std::copy_n(tuples, width, table + 1);
  int loops = 0;
  // Each round finds the innermost loop left, and keeps only the tuples at which it starts.
  for (int64_t spacing = width; count > 1; ++loops) {
    if (loops == kMostLoops) return;
    int64_t* row = table + (1 + loops) * (1 + width);
    int64_t* steps = row + 1;
    for (int64_t c = 0; c < width; ++c) steps[c] = tuples[spacing + c] - tuples[c];
    const auto follows = [&](int64_t position) {
      const int64_t* tuple = tuples + position * spacing;
      for (int64_t c = 0; c < width; ++c) {
        if (tuple[c] - tuple[c - spacing] != steps[c]) return false;
      }
      return true;
    };
    int64_t length = 2;
    while (length < count && follows(length)) ++length;
    if (count % length != 0) return;
    for (int64_t start = length; start < count; start += length) {
      for (int64_t i = 1; i < length; ++i) {
        if (!follows(start + i)) return;
      }
    }
    row[0] = length;
    count /= length;
    spacing *= length;
  }
  table[0] = loops;
}

}  // namespace

std::optional<Lattice> Lattice::find(PlanContext& ctx, const Operand& indices, int width) {
  if (indices.elements() == 0) return std::nullopt;
  const Tensor values = ctx.known(indices);
  if (!values.defined()) return std::nullopt;
  const auto analyse = [&] {
    Tensor table(DType::kInt64, {1 + kMostLoops, 1 + width});
    find_loops(convert(values, DType::kInt64).data<int64_t>(), values.elements() / width, width,
               table.data<int64_t>());
    return table;
  };
  const Tensor table = values.elements() <= kShortList
                           ? analyse()
                           : ctx.known(ctx.derive(message("lattice of ", width), {indices},
                                                  [&] { return ctx.constant(analyse()); }));
  if (!table.defined() || table.data<int64_t>()[0] < 0) return std::nullopt;
  return Lattice(table);
}

std::optional<Operand> Lattice::select(const Operand& data, int first_axis) const {
  const int64_t* table = table_.data<int64_t>();
  const int64_t loops = table[0];
  const int64_t width = table_.shape()[1] - 1;
  if (data.rank() - width + loops > Shape::kMaxRank) return std::nullopt;
  const auto row = [&](int64_t loop) { return table + (1 + loop) * (1 + width); };
  Operand view = data;
  for (int64_t c = 0; c < width; ++c) {
    const int64_t first = table[1 + c];
    int64_t lowest = first;
    int64_t highest = first;
    for (int64_t loop = 0; loop < loops; ++loop) {
      const int64_t reach = (row(loop)[0] - 1) * row(loop)[1 + c];
      (reach < 0 ? lowest : highest) += reach;
    }
    const int64_t size = data.shape[first_axis + c];
    const int64_t shift = highest < 0 ? size : 0;
    if (lowest + shift < 0 || highest >= size) return std::nullopt;
    view = view.indexed(first_axis, first + shift);
  }
  for (int64_t loop = 0; loop < loops; ++loop) {
    int64_t stride = 0;
    for (int64_t c = 0; c < width; ++c) stride += row(loop)[1 + c] * data.strides[first_axis + c];
    view.shape.insert(first_axis, row(loop)[0]);
    view.strides.insert(first_axis, stride);
  }
  return view;
}

bool has_distinct_elements(const Operand& view) {
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (view.shape[axis] <= 1) continue;
    // One step along an axis must pass all that the finer axes span.
    const int64_t stride = std::abs(view.strides[axis]);
    int64_t span = 0;
    for (int other = 0; other < view.rank(); ++other) {
      const int64_t finer = std::abs(view.strides[other]);
      if (other != axis && finer <= stride) span += finer * (view.shape[other] - 1);
    }
    if (stride <= span) return false;
  }
  return true;
}

}  // namespace recurra
