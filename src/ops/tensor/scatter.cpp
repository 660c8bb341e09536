// Ops that update elements by index.

#include "ops/arguments.h"
#include "ops/tensor/registry.h"
#include "ops/tensor/selection.h"

namespace recurra {
namespace {

constexpr int kUpdates = 2;

Reduction read_reduction(AttributeReader& attributes) {
  using enum Reduction;
  if (attributes.opset() < 16) return kNone;
  return read_choice<Reduction>(attributes, "reduction",
                                {{"none", kNone},
                                 {"add", kAdd},
                                 {"mul", kMul},
                                 {"max", kMax},
                                 {"min", kMin},
                                 {"mean", kMean}});
}

/// 1 where the two are equal, and 0 elsewhere.
Operand matches(PlanContext& ctx, const Operand& a, const Operand& b) {
  return ctx.cast(ctx.apply("Equal", {a, b}), a.dtype);
}

/// Each output's gradient goes to what made it, in proportion to these weights.
void share_gradient(PlanContext& ctx, const Gradients& gradients, const Selection& selection,
                    const Operand& data_weights, const Operand& update_weights) {
  const Operand totals = selection.scatter(data_weights, update_weights, Reduction::kAdd);
  const Operand share = ctx.apply("Div", {gradients.of_output(0), totals});
  gradients.set(0, ctx.apply("Mul", {share, data_weights}));
  gradients.set(kUpdates, ctx.apply("Mul", {selection.gather(share), update_weights}));
}

/// A factor's gradient is the product of the others. Zeros are counted apart, to keep them out of
/// the division.
void product_gradient(PlanContext& ctx, const Gradients& gradients, const Selection& selection) {
  const Operand data = gradients.input(0);
  const Operand updates = gradients.input(kUpdates);
  const Operand zero = ctx.scalar(0, data.dtype);
  const Operand data_zeros = matches(ctx, data, zero);
  const Operand update_zeros = matches(ctx, updates, zero);
  const Operand data_factors = ctx.apply("Add", {data, data_zeros});
  const Operand update_factors = ctx.apply("Add", {updates, update_zeros});
  const Operand zeros = selection.scatter(data_zeros, update_zeros, Reduction::kAdd);
  const Operand product = ctx.apply(
      "Mul",
      {gradients.of_output(0), selection.scatter(data_factors, update_factors, Reduction::kMul)});
  gradients.set(0, ctx.apply("Mul", {ctx.apply("Div", {product, data_factors}),
                                     matches(ctx, zeros, data_zeros)}));
  gradients.set(kUpdates,
                ctx.apply("Mul", {ctx.apply("Div", {selection.gather(product), update_factors}),
                                  matches(ctx, selection.gather(zeros), update_zeros)}));
}

class Scattering : public Op {
 public:
  explicit Scattering(AttributeReader& attributes) : reduction_(read_reduction(attributes)) {}

  void plan(PlanContext& ctx) const final {
    require_same_dtype(ctx, kUpdates, 0);
    const Selection selection = select(ctx, reduction_);
    const Operand updates = ctx.view(kUpdates);
    if (updates.shape != selection.picked_shape()) {
      fail(ctx.input_name(kUpdates), " has shape ", updates.shape, " but the indices pick ",
           selection.picked_shape(), ". Check the shapes fed against those the model expects.");
    }
    ctx.set_output(0, selection.scatter(ctx.view(0), updates, reduction_));
  }

  void plan_gradient(PlanContext& ctx, const Gradients& gradients) const final {
    const Selection selection = select(ctx, reduction_);
    const Operand data = gradients.input(0);
    const Operand updates = gradients.input(kUpdates);
    const Operand gradient = gradients.of_output(0);
    switch (reduction_) {
      case Reduction::kNone:
        gradients.set(kUpdates, selection.gather(gradient));
        if (!gradients.wants(0)) return;
        return gradients.set(
            0, selection.scatter(gradient, ctx.full(0, data.dtype, updates.shape), reduction_));
      case Reduction::kAdd:
        gradients.set(kUpdates, selection.gather(gradient));
        return gradients.set(0, gradient);
      case Reduction::kMul:
        return product_gradient(ctx, gradients, selection);
      case Reduction::kMean:
        return share_gradient(ctx, gradients, selection, ctx.full(1, data.dtype, data.shape),
                              ctx.full(1, data.dtype, updates.shape));
      case Reduction::kMax:
      case Reduction::kMin:
        return share_gradient(ctx, gradients, selection, matches(ctx, data, gradients.output(0)),
                              matches(ctx, updates, selection.gather(gradients.output(0))));
    }
  }

 private:
  virtual Selection select(PlanContext& ctx, Reduction reduction) const = 0;

  Reduction reduction_;
};

class ScatterElements final : public Scattering {
 public:
  explicit ScatterElements(AttributeReader& attributes)
      : Scattering(attributes), axis_(attributes.get<int64_t>("axis", 0)) {}

  int follow_axis(const AxisQuery& query) const override {
    return keep_if(query.axis != query.first_input_axis(axis_), query.axis);
  }

 private:
  Selection select(PlanContext& ctx, Reduction /*reduction*/) const override {
    return Selection::of_elements(ctx, axis_);
  }

  int64_t axis_;
};

class ScatterND final : public Scattering {
 public:
  using Scattering::Scattering;

  int follow_axis(const AxisQuery& query) const override {
    const Shape& indices = query.node.input(1).shape;
    if (query.input == 0) return keep_if(query.axis >= indices.back(), query.axis);
    return keep_if(query.input == kUpdates && query.axis >= indices.rank() - 1, query.broadcast());
  }

 private:
  Selection select(PlanContext& ctx, Reduction reduction) const override {
    using enum Selection::Access;
    return Selection::of_tuples(ctx, 0, reduction == Reduction::kNone ? kWrite : kReduce);
  }
};

}  // namespace

void add_scatter_ops(OpTable& table) {
  using enum OpKind;
  using enum InputRole;
  constexpr InputMask kDataAndUpdates = 0b101;
  constexpr InputRoles kRoles = {kData, kAlignedIndices, kData};
  table.push_back(moving_op<ScatterElements>("Scatter", kOther, kRoles, 3, 3, kDataAndUpdates));
  table.push_back(
      moving_op<ScatterElements>("ScatterElements", kOther, kRoles, 3, 3, kDataAndUpdates));
  table.push_back(moving_op<ScatterND>("ScatterND", kOther, kRoles, 3, 3, kDataAndUpdates));
}

}  // namespace recurra
