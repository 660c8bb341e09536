// Losses with a term for each element: (prediction, target, mask). An omitted target is zero. A
// term whose mask is zero is never looked at, so padding may hold NaN.

#include <algorithm>
#include <cmath>

#include "ops/training/loss.h"
#include "ops/training/registry.h"

namespace recurra {
namespace {

struct SquaredError {
  static double value(double x, double y) { return (x - y) * (x - y); }
  static double slope(double x, double y) { return 2 * (x - y); }
};

struct AbsoluteError {
  static double value(double x, double y) { return std::abs(x - y); }
  static double slope(double x, double y) { return x == y ? 0 : std::copysign(1.0, x - y); }
};

/// Of probabilities, with PyTorch's bounds, which keep a prediction of exactly 0 or 1 finite.
struct BinaryCrossEntropy {
  static double value(double x, double y) {
    // A sigmoid that is computed in pieces can overshoot by a rounding error.
    constexpr double kSlack = 1e-6;
    if (x < -kSlack || x > 1 + kSlack) {
      fail("a prediction is ", x, ", but bce takes probabilities. End the model with Sigmoid, or ",
           "use bce_with_logits.");
    }
    if (y < 0 || y > 1) fail("a target is ", y, ". Give bce targets from 0 to 1.");
    x = std::clamp(x, 0.0, 1.0);
    return -y * std::max(std::log(x), -100.0) - (1 - y) * std::max(std::log1p(-x), -100.0);
  }
  static double slope(double x, double y) { return (x - y) / std::max(x * (1 - x), 1e-12); }
};

struct LogitCrossEntropy {
  static double value(double x, double y) {
    return std::max(x, 0.0) - x * y + std::log1p(std::exp(-std::abs(x)));
  }
  static double slope(double x, double y) { return 1 / (1 + std::exp(-x)) - y; }
};

template <class Term, class T>
constexpr bool kHasKernel = std::is_same_v<Term, SquaredError> && std::is_same_v<T, float>;

/// Reads prediction, target and mask; writes the loss and its divisor.
template <class Term, class T>
void sum_terms(const StepArgs& args, int64_t count, LossReduction reduction) {
  const T* x = args.in<T>(0);
  const T* y = args.in<T>(1);
  const T* mask = args.in<T>(2);
  T* loss = args.out<T>(0);
  LossSum total;
  if constexpr (kHasKernel<Term, T>) {
    if (mask == nullptr && reduction != LossReduction::kNone) {
      total = {kernels<LossKernels>().squared_error(x, y, count), static_cast<double>(count)};
      count = 0;
    }
  }
  for (int64_t i = 0; i < count; ++i) {
    const double weight = mask == nullptr ? 1 : mask[i];
    if (weight != 0 && weight != 1) check_mask_weight(weight);
    const double term = weight == 0 ? 0 : weight * Term::value(x[i], y[i]);
    if (reduction == LossReduction::kNone) loss[i] = static_cast<T>(term);
    total.sum += term;
    total.divisor += weight;
  }
  total.finish(reduction, loss, args.out<double>(1));
}

/// Reads prediction, target, mask, the loss's gradient and its divisor.
template <class Term, class T>
void differentiate_terms(const StepArgs& args, int64_t count, LossReduction reduction) {
  const T* x = args.in<T>(0);
  const T* y = args.in<T>(1);
  const T* mask = args.in<T>(2);
  const TermGradients<T> incoming(reduction, args.in<T>(3), *args.in<double>(4));
  T* dx = args.out<T>(0);
  if constexpr (kHasKernel<Term, T>) {
    if (mask == nullptr && reduction != LossReduction::kNone) {
      kernels<LossKernels>().scaled_difference(x, y, T(2 * incoming[0]), dx, count);
      return;
    }
  }
  for (int64_t i = 0; i < count; ++i) {
    const double weight = mask == nullptr ? 1 : mask[i];
    dx[i] = static_cast<T>(weight == 0 ? 0 : weight * incoming[i] * Term::slope(x[i], y[i]));
  }
}

struct ElementOperands {
  Operand x, y, mask;

  explicit ElementOperands(PlanContext& ctx, const Operand& target, const Operand& given_mask)
      : x(ctx.dense(loss_scores(ctx))) {
    if (target && !same_squeezed(target.shape, x.shape)) {
      fail("the target has shape ", target.shape, ", but ", ctx.input_name(0), " has shape ",
           x.shape, ". Give a target of that shape.");
    }
    y = target ? ctx.dense(ctx.cast(target, x.dtype)) : ctx.zeros(x.dtype, x.shape);
    mask = expand_mask(ctx, given_mask, x.shape, x.dtype);
  }
};

template <class Term>
class ElementLoss final : public Op {
 public:
  explicit ElementLoss(AttributeReader& attributes) : reduction_(read_reduction(attributes)) {}

  void plan(PlanContext& ctx) const override {
    const auto [x, y, mask] = ElementOperands(ctx, ctx.view(1), ctx.view(2));
    const Operand loss =
        ctx.output(0, x.dtype, reduction_ == LossReduction::kNone ? x.shape : Shape{});
    const Operand divisor = ctx.allocate(DType::kFloat64, {});
    add_step(ctx, {x, y, mask}, {loss, divisor}, sum_terms<Term, float>, sum_terms<Term, double>);
    ctx.set_output(1, divisor);
    ctx.set_output(kSavedDivisor, divisor);
  }

  void plan_gradient(PlanContext& ctx, const Gradients& gradients) const override {
    if (!gradients.of_output(0)) return;
    const auto [x, y, mask] = ElementOperands(ctx, gradients.input(1), gradients.input(2));
    const Operand of_loss = ctx.dense(ctx.cast(gradients.of_output(0), x.dtype));
    const Operand dx = ctx.allocate(x.dtype, x.shape);
    add_step(ctx, {x, y, mask, of_loss, gradients.output(kSavedDivisor)}, {dx},
             differentiate_terms<Term, float>, differentiate_terms<Term, double>);
    gradients.set(0, dx);
    // Only the losses of x - y pass a gradient to their target.
    if (gradients.input(1) && gradients.wants(1)) {
      gradients.set(1, ctx.cast(ctx.apply("Neg", {dx}), gradients.input(1).dtype));
    }
  }

  int follow_axis(const AxisQuery& query) const override {
    if (reduction_ != LossReduction::kNone || query.output != 0) return kMixedAxis;
    return query.from() == query.to() ? query.axis : kUntracedAxis;
  }

 private:
  static constexpr int kSavedDivisor = 2;
  using Loop = void (*)(const StepArgs&, int64_t, LossReduction);

  void add_step(PlanContext& ctx, Operands reads, Operands writes, Loop float32,
                Loop float64) const {
    ctx.step(
        reads, writes,
        [loop = reads[0].dtype == DType::kFloat32 ? float32 : float64, count = reads[0].elements(),
         reduction = reduction_](const StepArgs& args) { loop(args, count, reduction); });
  }

  LossReduction reduction_;
};

template <class Term>
OpDef element_loss_row(std::string_view type, InputMask gradients) {
  using enum InputRole;
  return {.type = type,
          .make = make<ElementLoss<Term>>,
          .kind = OpKind::kOther,
          .roles = {kData},
          .max_inputs = 3,
          .max_outputs = 2,
          .gradients = gradients,
          .saved_outputs = 1,
          .internal = true};
}

}  // namespace

void add_element_loss_ops(OpTable& table) {
  constexpr InputMask kPredictionAndTarget = 0b11;
  table.push_back(element_loss_row<SquaredError>("MseLoss", kPredictionAndTarget));
  table.push_back(element_loss_row<AbsoluteError>("L1Loss", kPredictionAndTarget));
  table.push_back(element_loss_row<BinaryCrossEntropy>("BceLoss", kFirstInput));
  table.push_back(element_loss_row<LogitCrossEntropy>("BceWithLogitsLoss", kFirstInput));
}

}  // namespace recurra
