#include <bit>

#include "ops/math/elementwise.h"
#include "ops/math/registry.h"

namespace recurra::math {
namespace {

using enum Types;

/// The output `y` and its gradient `g` keep the reduced axes.
struct ReduceValues {
  Term x;
  AxisSet axes;
  Term y = {};
  Term g = {};
};
using R = const ReduceValues&;

struct ReduceRule {
  std::string_view type;
  Types types;
  Term (*output)(R);
  Term (*gradient)(R);
};

template <Reduction kReduction>
Term plain(R v) {
  return reduce(kReduction, v.x, v.axes);
}

Term log_sum_exp(R v) {
  const Term x = as_real(v.x);
  const Term peak = reduce(Reduction::kMax, x, v.axes);
  const Term shift = select(abs(peak) < kInfinity, peak, 0);
  return log(sum(exp(x - shift), v.axes)) + shift;
}

// Elements that tie share the gradient equally.
Term extreme_gradient(R v) {
  const Term chosen = cast(equal(v.x, v.y), v.x.dtype());
  return chosen * (v.g / sum(chosen, v.axes));
}

// The product of the other elements, which a zero among them must not turn into 0 / 0.
Term product_gradient(R v) {
  const Term is_zero = cast(equal(v.x, 0), v.x.dtype());
  const Term factor = v.x + is_zero;
  const Term others = reduce(Reduction::kProduct, factor, v.axes) / factor;
  return select(equal(sum(is_zero, v.axes), is_zero), v.g * others, 0);
}

constexpr ReduceRule kReduceRules[] = {
    {"ReduceSum", kNumbers, plain<Reduction::kSum>, [](R v) { return v.g; }},
    {"ReduceMean", kNumbers, [](R v) { return mean(v.x, v.axes); },
     [](R v) { return v.g / static_cast<double>(reduced_count(v.x.shape(), v.axes)); }},
    {"ReduceProd", kNumbers, plain<Reduction::kProduct>, product_gradient},
    {"ReduceMax", kAll, plain<Reduction::kMax>, extreme_gradient},
    {"ReduceMin", kAll, plain<Reduction::kMin>, extreme_gradient},
    {"ReduceSumSquare", kNumbers, [](R v) { return sum(square(v.x), v.axes); },
     [](R v) { return v.g * 2 * v.x; }},
    {"ReduceL1", kNumbers, [](R v) { return sum(abs(v.x), v.axes); },
     [](R v) { return times_sign(v.g, v.x); }},
    {"ReduceL2", kNumbers, [](R v) { return sqrt(sum(square(as_real(v.x)), v.axes)); },
     [](R v) { return v.x * select(equal(v.y, 0), 0, v.g / v.y); }},
    {"ReduceLogSum", kNumbers, [](R v) { return log(sum(as_real(v.x), v.axes)); },
     [](R v) { return v.g / sum(v.x, v.axes); }},
    {"ReduceLogSumExp", kNumbers, log_sum_exp, [](R v) { return v.g * exp(v.x - v.y); }},
};

class Reduce final : public Op {
 public:
  explicit Reduce(AttributeReader& attributes)
      : rule_(&rule_for(kReduceRules, attributes)), keep_axes_(attributes.flag("keepdims", true)) {
    if (attributes.opset() >= (rule_->type == "ReduceSum" ? 13 : 18)) {
      empty_means_none_ = attributes.flag("noop_with_empty_axes");
    } else {
      axes_ = attributes.get<std::vector<int64_t>>("axes", {});
      if (!attributes.node().gradient_of && attributes.node().input(1) != kNoValue) {
        fail("at opset ", attributes.opset(),
             " the axes are an attribute, not an input. Export the model again.");
      }
    }
  }

  void plan(PlanContext& ctx) const override {
    const AxisSet axes = find_axes(ctx, ctx.has_input(1));
    Formula formula(ctx);
    const Term x = require(rule_->types, formula.input(0));
    Operand y = formula.result(cast(rule_->output({x, axes}), x.dtype()));
    for (int axis = y.rank() - 1; axis >= 0 && !keep_axes_; --axis) {
      if (has_axis(axes, axis)) y = y.indexed(axis, 0);
    }
    ctx.set_output(0, y);
  }

  void plan_gradient(PlanContext& ctx, const Gradients& gradients) const override {
    if (!gradients.wants(0)) return;
    const AxisSet axes = find_axes(ctx, static_cast<bool>(gradients.input(1)));
    Formula formula(ctx);
    const Term x = formula.load(gradients.input(0));
    const Shape kept = reduced_shape(x.shape(), axes);
    const Term y = reshape(formula.load(gradients.output(0)), kept);
    const Term g = reshape(formula.load(gradients.of_output(0)), kept);
    set_gradient(gradients, 0, rule_->gradient({x, axes, y, g}));
  }

  int follow_axis(const AxisQuery& query) const override {
    if (query.input != 0) return kMixedAxis;
    const Tensor* given = query.node.constant(1);
    if (given == nullptr && query.node.has_input(1)) return kUntracedAxis;
    const AxisSet axes =
        reduced_axes(given != nullptr ? to_ints(*given) : axes_, query.from().rank());
    const int dropped = keep_axes_ ? 0 : std::popcount(axes & axes_from(0, query.axis));
    return keep_if(!has_axis(axes, query.axis), query.axis - dropped);
  }

 private:
  AxisSet find_axes(PlanContext& ctx, bool from_input) const {
    if (from_input && !is_integer(ctx.view(1).dtype)) {
      fail("axes has element type ", ctx.view(1).dtype, ". Cast it to int64.");
    }
    return reduced_axes(from_input ? ctx.ints(1) : axes_, ctx.view(0).rank());
  }

  AxisSet reduced_axes(const std::vector<int64_t>& axes, int rank) const {
    return axes.empty() && empty_means_none_ ? 0 : to_axis_set(axes, rank);
  }

  const ReduceRule* rule_;
  bool keep_axes_;
  bool empty_means_none_ = false;
  std::vector<int64_t> axes_;
};

}  // namespace

void add_reduce_ops(OpTable& table) {
  using enum InputRole;
  for (const ReduceRule& rule : kReduceRules) {
    table.push_back(
        formula_row(rule.type, make<Reduce>, OpKind::kOther, {kData, kSetting}, 1, 2, kFirstInput));
  }
}

}  // namespace recurra::math
