// Ops that keep the elements where a condition holds.

#include <algorithm>
#include <cstring>

#include "ops/arguments.h"
#include "ops/shapes.h"
#include "ops/tensor/registry.h"
#include "ops/tensor/selection.h"

namespace recurra {
namespace {

int64_t count_true(const std::uint8_t* flags, int64_t size) {
  return size - std::count(flags, flags + size, 0);
}

class Trilu final : public Op {
 public:
  explicit Trilu(AttributeReader& attributes) : upper_(attributes.flag("upper", true)) {}

  void plan(PlanContext& ctx) const override {
    require_rank(ctx, 0, 2);
    ctx.set_output(0, triangle(ctx, ctx.view(0), ctx.has_input(1)));
  }

  void plan_gradient(PlanContext& ctx, const Gradients& gradients) const override {
    gradients.set(0, triangle(ctx, gradients.of_output(0), static_cast<bool>(gradients.input(1))));
  }

  int follow_axis(const AxisQuery& query) const override {
    return keep_if(query.input == 0 && query.axis < query.from().rank() - 2, query.axis);
  }

 private:
  Operand triangle(PlanContext& ctx, const Operand& data, bool has_diagonal) const {
    if (has_diagonal) scalar_view(ctx, 1);
    const Operand diagonal = has_diagonal ? index_input(ctx, 1) : ctx.scalar(0, DType::kInt64);
    const Operand result = ctx.mutable_copy(data);
    ctx.step({diagonal}, {result},
             [upper = upper_, rows = data.shape[data.rank() - 2], columns = data.shape.back(),
              size = data.elements(), bytes = size_of(data.dtype)](const StepArgs& args) {
               const int64_t k = std::clamp(*args.in<int64_t>(0), -rows, columns);
               for (int64_t line = 0; line < size / columns; ++line) {
                 const int64_t edge =
                     std::clamp<int64_t>(line % rows + k + (upper ? 0 : 1), 0, columns);
                 std::memset(args.out<char>(0) + (line * columns + (upper ? 0 : edge)) * bytes, 0,
                             (upper ? edge : columns - edge) * bytes);
               }
             });
    return result;
  }

  bool upper_;
};

struct NonZero final : Op {
  void plan(PlanContext& ctx) const override {
    const Operand flags = ctx.dense(ctx.cast(ctx.view(0), DType::kBool));
    ctx.dynamic_step({flags},
                     [shape = flags.shape, most_bytes = ctx.settings().limits.max_tensor_bytes](
                         const StepArgs& args, std::span<ReusedTensor> outputs) {
                       const auto* flag = args.in<std::uint8_t>(0);
                       const int64_t size = shape.elements();
                       const int64_t count = count_true(flag, size);
                       const TensorType type{DType::kInt64, {shape.rank(), count}};
                       require_within_limit(type, most_bytes);
                       auto* column = static_cast<int64_t*>(outputs[0].reset(type));
                       for (int64_t i = 0; i < size; ++i) {
                         if (flag[i] == 0) continue;
                         int64_t rest = i;
                         for (int axis = shape.rank() - 1; axis >= 0; --axis) {
                           column[axis * count] = rest % shape[axis];
                           rest /= shape[axis];
                         }
                         ++column;
                       }
                     });
  }

  int follow_axis(const AxisQuery& /*query*/) const override { return kMixedAxis; }
};

class Compress final : public Op {
 public:
  explicit Compress(AttributeReader& attributes) : axis_(attributes.find<int64_t>("axis")) {}

  void plan(PlanContext& ctx) const override {
    require_rank(ctx, 1, 1, 1);
    if (ctx.view(1).dtype != DType::kBool) {
      fail(ctx.input_name(1), " holds ", ctx.view(1).dtype, ". Cast it to bool.");
    }
    const Layout layout = find_layout(ctx);
    const int64_t run_bytes = layout.run * size_of(ctx.view(0).dtype);
    ctx.dynamic_step(
        {ctx.input(0), ctx.input(1)},
        [=, dtype = ctx.view(0).dtype](const StepArgs& args, std::span<ReusedTensor> outputs) {
          const auto* flag = args.in<std::uint8_t>(1);
          const int64_t size = layout.shape[layout.axis];
          Shape shape = layout.shape;
          shape[layout.axis] = count_true(flag, layout.flags);
          if (count_true(flag, std::min(size, layout.flags)) != shape[layout.axis]) {
            fail("the condition is true beyond the ", size, " positions of the axis. Shorten it.");
          }
          auto* to = static_cast<char*>(outputs[0].reset({dtype, shape}));
          if (shape.elements() == 0) return;
          for (int64_t start = 0; start < layout.shape.elements() / layout.run; start += size) {
            for (int64_t i = 0; i < std::min(size, layout.flags); ++i) {
              if (flag[i] != 0)
                to = std::copy_n(args.in<char>(0) + (start + i) * run_bytes, run_bytes, to);
            }
          }
        });
  }

  void plan_gradient(PlanContext& ctx, const Gradients& gradients) const override {
    const Layout layout = find_layout(ctx);
    const Operand gradient = gradients.of_output(0);
    const Operand offsets = ctx.allocate(DType::kInt64, {gradient.shape[layout.axis]});
    ctx.step({ctx.input(1)}, {offsets}, [layout](const StepArgs& args) {
      auto* offset = args.out<int64_t>(0);
      for (int64_t i = 0; i < layout.flags; ++i) {
        if (args.in<std::uint8_t>(0)[i] != 0) *offset++ = i * layout.run;
      }
    });
    const Selection kept(ctx, layout.shape, gradient.shape,
                         {offsets, layout.axis, layout.axis + 1});
    gradients.set(0, kept.spread(gradient));
  }

  int follow_axis(const AxisQuery& query) const override {
    return keep_if(query.input == 0 && axis_ && query.axis != query.first_input_axis(*axis_),
                   query.axis);
  }

 private:
  struct Layout {
    /// The input's, flattened if there is no axis.
    Shape shape;
    int axis;
    int64_t run;
    int64_t flags;
  };

  Layout find_layout(const PlanContext& ctx) const {
    const Shape shape = axis_ ? ctx.view(0).shape : Shape{ctx.view(0).elements()};
    const int axis = normalize_axis(axis_.value_or(0), shape.rank());
    return {shape, axis, sub_shape(shape, axis + 1, shape.rank()).elements(),
            ctx.view(1).elements()};
  }

  std::optional<int64_t> axis_;
};

}  // namespace

void add_mask_ops(OpTable& table) {
  using enum OpKind;
  using enum InputRole;
  table.push_back(moving_op<Trilu>("Trilu", kOther, {kData, kSetting}, 1, 2));
  table.push_back(moving_op<NonZero>("NonZero", kOther, {kData}, 1, 1, kNoInputs));
  table.push_back(moving_op<Compress>("Compress", kMove, {kSource, kIndices}, 2, 2));
}

}  // namespace recurra
