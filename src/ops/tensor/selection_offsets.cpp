// Turns the indices of gather and scatter ops into offsets, checking each.

#include <array>
#include <string>
#include <utility>

#include "ops/arguments.h"
#include "ops/shapes.h"
#include "ops/tensor/selection.h"

namespace recurra {
namespace {

/// Counts negative indices from the end, and refuses those out of range.
class IndexCheck {
 public:
  explicit IndexCheck(const PlanContext& ctx)
      : shape_(ctx.view(0).shape), data_name_(ctx.input_name(0)), name_(ctx.input_name(1)) {}

  int64_t operator()(int64_t index, int axis) const {
    const int64_t size = shape_[axis];
    if (index < -size || index >= size) {
      fail("index ", index, " in ", name_, " is out of range for axis ", axis, " of ", data_name_,
           " (shape ", shape_, "). Keep indices from ", -size, " to ", size - 1, ".");
    }
    return index < 0 ? index + size : index;
  }

 private:
  Shape shape_;
  std::string data_name_;
  std::string name_;
};

}  // namespace

Selection Selection::along_axis(PlanContext& ctx, int64_t axis, Access access) {
  const Shape whole = ctx.view(0).shape;
  const int first = normalize_axis(axis, whole.rank());
  const Shape picked = join_shapes(join_shapes(sub_shape(whole, 0, first), ctx.view(1).shape),
                                   sub_shape(whole, first + 1, whole.rank()));
  return plan_tuples(ctx, picked, first, 0, 1, access);
}

Selection Selection::of_tuples(PlanContext& ctx, int64_t batch_axes, Access access) {
  require_rank(ctx, 0, 1);
  require_rank(ctx, 1, 1);
  const Shape whole = ctx.view(0).shape;
  const Shape indices = ctx.view(1).shape;
  if (batch_axes < 0 || batch_axes >= indices.rank() ||
      indices.back() > whole.rank() - batch_axes ||
      sub_shape(whole, 0, static_cast<int>(batch_axes)) !=
          sub_shape(indices, 0, static_cast<int>(batch_axes))) {
    fail(ctx.input_name(1), " (shape ", indices, ") cannot index ", ctx.input_name(0), " (shape ",
         whole, ") after ", batch_axes,
         " batch axes. Make the batch axes equal, and each tuple no longer than the axes left.");
  }
  const auto batch = static_cast<int>(batch_axes);
  const auto width = static_cast<int>(indices.back());
  const Shape picked = join_shapes(sub_shape(indices, 0, indices.rank() - 1),
                                   sub_shape(whole, batch + width, whole.rank()));
  return plan_tuples(ctx, picked, 0, batch, width, access);
}

Selection Selection::plan_tuples(PlanContext& ctx, const Shape& picked, int first_axis,
                                 int batch_axes, int width, Access access) {
  Operand whole = ctx.view(0);
  whole.strides = dense_strides(whole.shape);
  const Operand given = integer_view(ctx, 1);
  const int indexed_axis = first_axis + batch_axes;
  Selection result(ctx, whole.shape, picked, {{}, first_axis, indexed_axis + width});
  if (picked.elements() == 0) return result;
  if (access != Access::kReduce && batch_axes == 0) {
    result.lattice_ = Lattice::find(ctx, given, width);
    const auto view = result.view_of(whole);
    if (view && (access == Access::kRead || has_distinct_elements(*view))) return result;
    result.lattice_.reset();
  }
  const int run_rank = whole.rank() - indexed_axis - width;
  const int64_t count = sub_shape(picked, first_axis, picked.rank() - run_rank).elements();
  const int64_t batches = sub_shape(whole.shape, 0, batch_axes).elements();
  const Operand indices = index_input(ctx, 1);
  const std::string key = message("offsets of ", picked, " in ", whole.shape, " from ", first_axis,
                                  " after ", batch_axes);
  result.runs_.offsets = ctx.derive(key, {indices}, [&] {
    const Operand offsets = ctx.allocate(DType::kInt64, {count});
    ctx.step({indices}, {offsets},
             [=, check = IndexCheck(ctx), strides = whole.strides, per_batch = count / batches,
              batch_stride = whole.elements() / batches](const StepArgs& args) {
               const auto* index = args.in<int64_t>(0);
               auto* next = args.out<int64_t>(0);
               for (int64_t batch = 0; batch < batches; ++batch) {
                 for (int64_t i = 0; i < per_batch; ++i) {
                   int64_t offset = batch * batch_stride;
                   for (int axis = indexed_axis; axis < indexed_axis + width; ++axis) {
                     offset += check(*index++, axis) * strides[axis];
                   }
                   *next++ = offset;
                 }
               }
             });
    return offsets;
  });
  return result;
}

Selection Selection::of_elements(PlanContext& ctx, int64_t axis) {
  const Shape whole = ctx.view(0).shape;
  const Shape picked = ctx.view(1).shape;
  const int along = normalize_axis(axis, whole.rank());
  bool fits = picked.rank() == whole.rank();
  for (int other = 0; fits && other < whole.rank(); ++other) {
    fits = other == along || picked[other] <= whole[other];
  }
  if (!fits) {
    fail(ctx.input_name(1), " (shape ", picked, ") cannot index ", ctx.input_name(0), " (shape ",
         whole, "). Give both one rank, and the indices no longer axes apart from axis ", along,
         ".");
  }
  const Operand indices = index_input(ctx, 1);
  Shape strides = dense_strides(whole);
  const int64_t index_stride = std::exchange(strides[along], 0);
  const auto locate = [=, check = IndexCheck(ctx)](const StepArgs& args) {
    const auto* index = args.in<int64_t>(0);
    auto* offset = args.out<int64_t>(0);
    const int last = picked.rank() - 1;
    // Copies, which the stores cannot alias.
    const auto [columns, column_stride, size, stride] =
        std::array{picked[last], strides[last], whole[along], index_stride};
    const int64_t rows = picked.elements() / columns;
    for (int64_t row = 0; row < rows; ++row) {
      int64_t start = 0;
      int64_t rest = row;
      for (int outer = last - 1; outer >= 0; --outer) {
        start += rest % picked[outer] * strides[outer];
        rest /= picked[outer];
      }
      for (int64_t i = 0; i < columns; ++i, start += column_stride) {
        const int64_t at = *index++;
        *offset++ = start + (at >= 0 && at < size ? at : check(at, along)) * stride;
      }
    }
  };
  const Operand offsets =
      ctx.derive(message("offsets in ", whole, " along ", along), {indices}, [&] {
        const Operand result = ctx.allocate(DType::kInt64, picked);
        ctx.step({indices}, {result}, locate);
        return result;
      });
  return {ctx, whole, picked, {offsets, 0, whole.rank()}};
}

}  // namespace recurra
