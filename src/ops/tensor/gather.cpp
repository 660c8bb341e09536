// Ops that pick elements by index.

#include "ops/arguments.h"
#include "ops/shapes.h"
#include "ops/tensor/registry.h"
#include "ops/tensor/selection.h"

namespace recurra {
namespace {

using Access = Selection::Access;

class Gathering : public Op {
 public:
  void plan(PlanContext& ctx) const final {
    ctx.set_output(0, select(ctx, Access::kRead).gather(ctx.view(0)));
  }

  void plan_gradient(PlanContext& ctx, const Gradients& gradients) const final {
    const Operand part = gradients.of_output(0);
    const Operand earlier = gradients.of_output(kEarlierGradients);
    gradients.set(0, part ? select(ctx, Access::kWrite).spread(part, earlier) : earlier);
  }

 private:
  virtual Selection select(PlanContext& ctx, Access access) const = 0;
};

class Gather final : public Gathering {
 public:
  explicit Gather(AttributeReader& attributes) : axis_(attributes.get<int64_t>("axis", 0)) {}

 private:
  Selection select(PlanContext& ctx, Access access) const override {
    return Selection::along_axis(ctx, axis_, access);
  }

  int64_t axis_;
};

class GatherElements final : public Gathering {
 public:
  explicit GatherElements(AttributeReader& attributes)
      : axis_(attributes.get<int64_t>("axis", 0)) {}

 private:
  Selection select(PlanContext& ctx, Access /*access*/) const override {
    return Selection::of_elements(ctx, axis_);
  }

  int64_t axis_;
};

class GatherND final : public Gathering {
 public:
  explicit GatherND(AttributeReader& attributes)
      : batch_axes_(attributes.opset() >= 12 ? attributes.get<int64_t>("batch_dims", 0) : 0) {}

 private:
  Selection select(PlanContext& ctx, Access access) const override {
    return Selection::of_tuples(ctx, batch_axes_, access);
  }

  int64_t batch_axes_;
};

class ReverseSequence final : public Gathering {
 public:
  explicit ReverseSequence(AttributeReader& attributes)
      : time_axis_(attributes.get<int64_t>("time_axis", 0)) {
    const auto batch_axis = attributes.get<int64_t>("batch_axis", 1);
    if ((time_axis_ != 0 && time_axis_ != 1) || batch_axis != 1 - time_axis_) {
      fail("time_axis is ", time_axis_, " and batch_axis is ", batch_axis,
           ". Make one 0 and the other 1.");
    }
  }

 private:
  Selection select(PlanContext& ctx, Access /*access*/) const override {
    require_rank(ctx, 0, 2);
    const Shape shape = ctx.view(0).shape;
    const int64_t steps = shape[time_axis_];
    const int64_t rows = shape[1 - time_axis_];
    const Operand lengths = index_input(ctx, 1);
    if (lengths.shape != Shape{rows}) {
      fail(ctx.input_name(1), " has shape ", lengths.shape, " for a batch of ", rows,
           ". Give one length per row.");
    }
    const Operand offsets = ctx.allocate(DType::kInt64, sub_shape(shape, 0, 2));
    ctx.step(
        {lengths}, {offsets},
        [=, step_stride = offsets.strides[time_axis_], row_stride = offsets.strides[1 - time_axis_],
         run = sub_shape(shape, 2, shape.rank()).elements()](const StepArgs& args) {
          for (int64_t row = 0; row < rows; ++row) {
            const int64_t length = args.in<int64_t>(0)[row];
            if (length < 0 || length > steps) {
              fail("row ", row, " has length ", length, ". Keep lengths from 0 to ", steps, ".");
            }
            for (int64_t step = 0; step < steps; ++step) {
              const int64_t source = step < length ? length - 1 - step : step;
              args.out<int64_t>(0)[row * row_stride + step * step_stride] =
                  (row * row_stride + source * step_stride) * run;
            }
          }
        });
    return {ctx, shape, shape, {offsets, 0, 2}};
  }

  int64_t time_axis_;
};

}  // namespace

void add_gather_ops(OpTable& table) {
  table.push_back(moving_op<Gather>("Gather", 2, 2));
  table.push_back(moving_op<GatherElements>("GatherElements", 2, 2));
  table.push_back(moving_op<GatherND>("GatherND", 2, 2));
  table.push_back(moving_op<ReverseSequence>("ReverseSequence", 2, 2));
}

}  // namespace recurra
