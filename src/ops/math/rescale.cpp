// Normalisations without learned parameters.

#include "ops/math/elementwise.h"
#include "ops/math/registry.h"

namespace recurra::math {
namespace {

Term unless_zero(Term divisor) { return select(equal(divisor, 0), 1, divisor); }

class LpNormalization final : public Op {
 public:
  explicit LpNormalization(AttributeReader& attributes)
      : axis_(attributes.get<int64_t>("axis", -1)), p_(attributes.get<int64_t>("p", 2)) {
    if (p_ != 1 && p_ != 2) fail("the attribute p is ", p_, ". Make it 1 or 2.");
  }

  void plan(PlanContext& ctx) const override {
    Formula formula(ctx);
    const Parts parts = split(require(Types::kFloats, formula.input(0)));
    ctx.set_output(0, formula.result(parts.scaled / unless_zero(parts.scaled_norm)));
  }

  void plan_gradient(PlanContext& ctx, const Gradients& gradients) const override {
    Formula formula(ctx);
    const Parts parts = split(formula.load(gradients.input(0)));
    const Term y = formula.load(gradients.output(0));
    const Term g = formula.load(gradients.of_output(0));
    const Term along = sum(g * y, parts.axes);
    const Term factor = select(equal(parts.scaled_norm, 0), 0, parts.factor / parts.scaled_norm);
    set_gradient(gradients, 0, (g - (p_ == 2 ? y * along : times_sign(along, y))) * factor);
  }

  int follow_axis(const AxisQuery& query) const override {
    return keep_if(query.axis != query.first_input_axis(axis_), query.axis);
  }

 private:
  /// scaled = x * factor, with no element above 4, so that the norm cannot overflow.
  struct Parts {
    AxisSet axes;
    Term factor;
    Term scaled;
    Term scaled_norm;
  };

  Parts split(Term x) const {
    const AxisSet axes = 1U << normalize_axis(axis_, x.shape().rank());
    const Term peak = reduce(Reduction::kMax, abs(x), axes);
    // The reciprocal of a huge number would be flushed to zero.
    const Term factor = select(both(peak > 0, peak < kInfinity), select(peak > 1, 4, 1) / peak, 1);
    const Term scaled = x * factor;
    return {axes, factor, scaled,
            p_ == 2 ? sqrt(sum(square(scaled), axes)) : sum(abs(scaled), axes)};
  }

  int64_t axis_;
  int64_t p_;
};

class MeanVarianceNormalization final : public Op {
 public:
  explicit MeanVarianceNormalization(AttributeReader& attributes)
      : axes_(attributes.get<std::vector<int64_t>>("axes", {0, 2, 3})),
        epsilon_(attributes.get<double>("epsilon", 1e-9F)) {}

  void plan(PlanContext& ctx) const override {
    Formula formula(ctx);
    const Parts parts = split(require(Types::kFloats, formula.input(0)));
    ctx.set_output(0, formula.result(parts.centered / (parts.deviation + epsilon_)));
  }

  void plan_gradient(PlanContext& ctx, const Gradients& gradients) const override {
    Formula formula(ctx);
    const Parts parts = split(formula.load(gradients.input(0)));
    const Term y = formula.load(gradients.output(0));
    const Term g = formula.load(gradients.of_output(0));
    const Term along = mean(g * y, parts.axes) / unless_zero(parts.deviation);
    const Term of_x = g - mean(g, parts.axes) - parts.centered * along;
    set_gradient(gradients, 0, of_x / (parts.deviation + epsilon_));
  }

  int follow_axis(const AxisQuery& query) const override {
    return keep_if(!has_axis(to_axis_set(axes_, query.from().rank()), query.axis), query.axis);
  }

 private:
  struct Parts {
    AxisSet axes;
    Term centered;
    Term deviation;
  };

  Parts split(Term x) const {
    const AxisSet axes = to_axis_set(axes_, x.shape().rank());
    const Term centered = x - mean(x, axes);
    return {axes, centered, sqrt(mean(square(centered), axes))};
  }

  std::vector<int64_t> axes_;
  double epsilon_;
};

}  // namespace

void add_rescale_ops(OpTable& table) {
  table.push_back(formula_row("LpNormalization", make<LpNormalization>, OpKind::kNormalization,
                              {InputRole::kData}, 1, 1, kFirstInput));
  table.push_back(formula_row("MeanVarianceNormalization", make<MeanVarianceNormalization>,
                              OpKind::kNormalization, {InputRole::kData}, 1, 1, kFirstInput));
}

}  // namespace recurra::math
