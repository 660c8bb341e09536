#include "kernels/isa.h"
#include "kernels/normalize.h"
#include "ops/math/elementwise.h"
#include "ops/math/registry.h"
#include "ops/math/split_work.h"
#include "ops/task.h"

namespace recurra::math {
namespace {

constexpr double kSoftmaxWork = 24;
constexpr int64_t kLargestHalf = 65504;

/// Before opset 13 these ops took all the axes from `axis` on as one.
class SoftmaxAxes {
 public:
  explicit SoftmaxAxes(AttributeReader& attributes)
      : flattens_(attributes.opset() < 13),
        axis_(attributes.get<int64_t>("axis", flattens_ ? 1 : -1)) {}

  AxisSet of(const Shape& shape) const {
    const int axis = normalize_axis(axis_, shape.rank());
    return flattens_ ? axes_from(axis, shape.rank()) : 1U << axis;
  }
  int follow(const AxisQuery& query) const {
    return keep_if(!has_axis(of(query.from()), query.axis), query.axis);
  }

 private:
  bool flattens_;
  int64_t axis_;
};

template <bool kLog>
class Softmax final : public Op {
 public:
  explicit Softmax(AttributeReader& attributes) : axes_(attributes) {}

  void plan(PlanContext& ctx) const override {
    Formula formula(ctx);
    const Term x = require(Types::kFloats, formula.input(0));
    const AxisSet axes = axes_.of(x.shape());
    if (!kLog && x.dtype() == DType::kFloat16 && reduced_count(x.shape(), axes) <= kLargestHalf) {
      // ONNX defines the op by a graph, in which the weights and their sum are float16 too.
      const Term weights = formula.narrowed(exp(x - reduce(Reduction::kMax, x, axes)));
      ctx.set_output(0, formula.result(weights / formula.narrowed(sum(weights, axes))));
      return;
    }
    const bool fast = x.dtype() != DType::kFloat64 && !ctx.settings().accurate_activations;
    ctx.set_output(0, formula.result(fast && reduces_rows(x.shape(), axes) ? by_rows(x, axes)
                                                                           : by_formula(x, axes)));
  }

  void plan_gradient(PlanContext& ctx, const Gradients& gradients) const override {
    Formula formula(ctx);
    const Term y = formula.load(gradients.output(0));
    const Term g = formula.load(gradients.of_output(0));
    const AxisSet axes = axes_.of(y.shape());
    set_gradient(gradients, 0, kLog ? g - exp(y) * sum(g, axes) : y * (g - sum(g * y, axes)));
  }

  int follow_axis(const AxisQuery& query) const override { return axes_.follow(query); }

 private:
  static Term by_formula(Term x, AxisSet axes) {
    const Term shifted = x - reduce(Reduction::kMax, x, axes);
    const Term weights = exp(shifted);
    if (!kLog) return weights / sum(weights, axes);
    // The peak's weight of 1 is left out of the sum, where it would round small ones away.
    const Term is_peak = cast(equal(shifted, 0), x.dtype());
    return shifted -
           apply(Primitive::kLog1p, sum(weights - is_peak, axes) + (sum(is_peak, axes) - 1));
  }

  static Term by_rows(Term x, AxisSet axes) {
    Formula& formula = x.formula();
    PlanContext& ctx = formula.context();
    const Operand in = ctx.dense(formula.working(x));
    const Operand out = ctx.allocate(in.dtype, in.shape);
    const int64_t length = reduced_count(in.shape, axes);
    const auto make = [length](const StepContext& steps, int64_t rows) -> StepFunction {
      const SplitWork work(steps, rows, kSoftmaxWork * static_cast<double>(length));
      const auto& table = kernels<NormalizeKernels>();
      return [=, kernel = kLog ? table.log_softmax : table.softmax](const StepArgs& args) {
        work.run([&](int64_t begin, int64_t end) {
          kernel({args.in<float>(0) + begin * length, args.out<float>(0) + begin * length,
                  end - begin, length});
        });
      };
    };
    const int64_t rows = in.elements() / length;
    ctx.add({Task::Rows{make}, {in_rows(in, rows)}, {in_rows(out, rows)}});
    return formula.load(out, x.dtype());
  }

  SoftmaxAxes axes_;
};

class Hardmax final : public Op {
 public:
  explicit Hardmax(AttributeReader& attributes) : axes_(attributes) {}

  void plan(PlanContext& ctx) const override {
    Formula formula(ctx);
    const Term x = require(Types::kFloats, formula.input(0));
    const Shape shape = x.shape();
    const AxisSet axes = axes_.of(shape);
    if (shape.elements() == 0) {
      ctx.set_output(0, ctx.view(0));
      return;
    }
    const int64_t length = reduced_count(shape, axes);
    const int64_t outer = reduced_count(shape, (axes & -axes) - 1);
    const Operand lanes =
        formula.result(reshape(x, {outer, length, shape.elements() / outer / length}));
    const Term winner = formula.load(ctx.apply("ArgMax", {lanes}, {{"axis", int64_t{1}}}));
    const Operand positions = ctx.apply(
        "CumSum", {ctx.full(1, DType::kInt64, {length, 1}), ctx.scalar(0, DType::kInt64)});
    const Term chosen = cast(equal(winner + 1, formula.load(positions)), x.dtype());
    ctx.set_output(0, formula.result(reshape(chosen, shape)));
  }

  // The output is flat wherever it is continuous.
  void plan_gradient(PlanContext& /*ctx*/, const Gradients& /*gradients*/) const override {}

  int follow_axis(const AxisQuery& query) const override { return axes_.follow(query); }

 private:
  SoftmaxAxes axes_;
};

}  // namespace

void add_softmax_ops(OpTable& table) {
  table.push_back(formula_row("Softmax", make<Softmax<false>>, OpKind::kOther, {InputRole::kData},
                              1, 1, kFirstInput));
  table.push_back(formula_row("LogSoftmax", make<Softmax<true>>, OpKind::kOther, {InputRole::kData},
                              1, 1, kFirstInput));
  table.push_back(
      formula_row("Hardmax", make<Hardmax>, OpKind::kOther, {InputRole::kData}, 1, 1, kFirstInput));
}

}  // namespace recurra::math
