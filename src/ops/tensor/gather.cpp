// Ops that pick elements by index.

#include "ops/arguments.h"
#include "ops/shapes.h"
#include "ops/tensor/framing.h"
#include "ops/tensor/registry.h"
#include "ops/tensor/selection.h"
#include "ops/tensor/time_bounds.h"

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

  int follow_axis(const AxisQuery& query) const override {
    const int along = query.first_input_axis(axis_);
    if (query.input == 1) return along + query.axis;
    return keep_if(query.axis != along, query.axis < along ? query.axis : query.broadcast());
  }

  bool stream(StreamContext& ctx, const Node& node) const override {
    if (normalize_axis(axis_, ctx.type(node.inputs[0]).shape.rank()) != ctx.time_axis(node, 0))
      return false;
    ctx.plain_frames(node, 0);
    if (ctx.delays() && stream_framing(ctx, node)) return true;
    if (ctx.type(node.inputs[1]).shape.elements() != 1) return false;
    const TimeBound index = read_bound(ctx, node, 1, 0);
    if (!index.from_end && index.offset == 0) {
      emit_first(ctx, node);
      return true;
    }
    if (!index.from_end)
      ctx.refuse(node, "it takes frame ", index.offset, " of the whole sequence", kUnrolledLoops);
    emit_latest(ctx, node, index.offset, index.offset - 1);
    return true;
  }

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

  int follow_axis(const AxisQuery& query) const override {
    return keep_if(query.axis != query.first_input_axis(axis_), query.axis);
  }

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

  int follow_axis(const AxisQuery& query) const override {
    if (query.input == 1) return keep_if(query.axis < query.from().rank() - 1, query.axis);
    if (query.axis < batch_axes_) return query.axis;
    return keep_if(query.axis >= batch_axes_ + query.node.input(1).shape.back(), query.broadcast());
  }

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

  int follow_axis(const AxisQuery& query) const override {
    return query.input == 1 ? static_cast<int>(1 - time_axis_)
                            : keep_if(query.axis != time_axis_, query.axis);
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
  using enum OpKind;
  using enum InputRole;
  for (OpDef row :
       {moving_op<Gather>("Gather", kMove, {kTable, kIndices}, 2, 2),
        moving_op<GatherElements>("GatherElements", kMove, {kSource, kAlignedIndices}, 2, 2),
        moving_op<GatherND>("GatherND", kMove, {kSource, kAlignedIndices}, 2, 2)}) {
    row.chains_gradient = true;
    table.push_back(row);
  }
  table.push_back(
      moving_op<ReverseSequence>("ReverseSequence", kMove, {kSource, kRowLengths}, 2, 2));
}

}  // namespace recurra
