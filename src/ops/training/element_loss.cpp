// Losses with a term for each element: (prediction, target, mask, parameter). An omitted target is
// zero. A term whose mask is zero is never looked at, so padding may hold NaN. The parameter is a
// third number of each term: its quantile, its variance or the weight of its positive target.

#include <algorithm>
#include <cmath>
#include <numbers>

#include "ops/training/loss.h"
#include "ops/training/registry.h"

namespace recurra {
namespace {

struct ElementOperands {
  Operand x, y, mask, parameter;
};

/// What most terms leave as it is.
struct PlainTerm {
  explicit PlainTerm(AttributeReader& /*attributes*/) {}
  /// Gives the operands the meaning that this loss has for them. Shapes are checked afterwards.
  static void arrange(PlanContext& /*ctx*/, ElementOperands& /*operands*/) {}
};

/// Throws unless the parameter has one number, or one for each place on the last axis.
void check_last_axis(PlanContext& ctx, const ElementOperands& operands, const char* name) {
  const Shape& shape = operands.x.shape;
  const int64_t count = operands.parameter ? operands.parameter.elements() : 1;
  if (count != 1 && (shape.rank() == 0 || shape[shape.rank() - 1] != count)) {
    fail(name, " has ", count, " numbers, but ", ctx.input_name(0), " has shape ", shape,
         ". Give one, or one for each place on its last axis.");
  }
}

struct SquaredError : PlainTerm {
  using PlainTerm::PlainTerm;
  static double value(double x, double y, double /*parameter*/) { return (x - y) * (x - y); }
  static double slope(double x, double y, double /*parameter*/) { return 2 * (x - y); }
};

struct AbsoluteError : PlainTerm {
  using PlainTerm::PlainTerm;
  static double value(double x, double y, double /*parameter*/) { return std::abs(x - y); }
  static double slope(double x, double y, double /*parameter*/) {
    return x == y ? 0 : std::copysign(1.0, x - y);
  }
};

struct HuberError : PlainTerm {
  explicit HuberError(AttributeReader& attributes)
      : PlainTerm(attributes), delta(attributes.get("delta", 1.0)) {}
  double value(double x, double y, double /*parameter*/) const {
    const double error = std::abs(x - y);
    return error < delta ? 0.5 * error * error : delta * (error - 0.5 * delta);
  }
  double slope(double x, double y, double /*parameter*/) const {
    return std::abs(x - y) < delta ? x - y : std::copysign(delta, x - y);
  }

  double delta;
};

/// The pinball loss. With several quantiles, each element of the target meets all of them.
struct QuantileError : PlainTerm {
  using PlainTerm::PlainTerm;
  static void arrange(PlanContext& ctx, ElementOperands& operands) {
    if (!operands.parameter) operands.parameter = ctx.scalar(0.5, operands.x.dtype);
    check_last_axis(ctx, operands, "quantiles");
    if (operands.parameter.elements() == 1 || !operands.y) return;
    Shape one_each = operands.x.shape;
    one_each[one_each.rank() - 1] = 1;
    if (!same_squeezed(operands.y.shape, one_each)) {
      fail("the target has shape ", operands.y.shape, ", but ", ctx.input_name(0), " has shape ",
           operands.x.shape, ". Give a target without the last axis, which holds the quantiles.");
    }
    operands.y = ctx.reshape(operands.y, one_each).broadcast_to(operands.x.shape);
  }
  static double value(double x, double y, double quantile) {
    return (x - y) * slope(x, y, quantile);
  }
  /// Where the two lines meet, their mean, as torch.maximum gives.
  static double slope(double x, double y, double quantile) {
    return (x == y ? 0.5 : static_cast<double>(x > y)) - quantile;
  }
};

bool lacks_last_axis(const Shape& part, const Shape& whole) {
  return part.rank() == whole.rank() - 1 && std::equal(part.begin(), part.end(), whole.begin());
}

/// As in PyTorch, the floor under a variance passes the gradient through.
struct GaussianLikelihood : PlainTerm {
  explicit GaussianLikelihood(AttributeReader& attributes)
      : PlainTerm(attributes),
        eps(attributes.get("eps", 1e-6)),
        constant(attributes.get("full", int64_t{0}) != 0 ? std::log(2 * std::numbers::pi) : 0),
        is_logarithm(attributes.get("log_variance", int64_t{0}) != 0) {}

  /// Without a parameter, the prediction's last axis holds the means and then the variances.
  static void arrange(PlanContext& ctx, ElementOperands& operands) {
    const Operand given = operands.x;
    Operand& variance = operands.parameter;
    const int last = given.rank() - 1;
    if (!variance) {
      if (last < 0 || given.shape[last] % 2 != 0) {
        fail(ctx.input_name(0), " has shape ", given.shape, ", so its last axis cannot hold the ",
             "means and then their variances. If another tensor holds those, name it in the loss ",
             "option variance.");
      }
      const int64_t half = given.shape[last] / 2;
      operands.x = given.sliced(last, 0, half);
      variance = given.sliced(last, half, half);
      return;
    }
    if (lacks_last_axis(variance.shape, given.shape)) variance = variance.unsqueezed(last);
  }

  double variance_of(double given) const {
    if (!is_logarithm && given < 0) {
      fail("a variance is ", given, ". End the model with Softplus or Exp, or set the loss option ",
           "log_variance.");
    }
    return std::max(is_logarithm ? std::exp(given) : given, eps);
  }
  double value(double x, double y, double given) const {
    const double variance = variance_of(given);
    return 0.5 * (std::log(variance) + (x - y) * (x - y) / variance + constant);
  }
  double slope(double x, double y, double given) const { return (x - y) / variance_of(given); }
  double parameter_slope(double x, double y, double given) const {
    const double variance = variance_of(given);
    return 0.5 * (1 - (x - y) * (x - y) / variance) / variance *
           (is_logarithm ? std::exp(given) : 1);
  }

  double eps;
  double constant;
  bool is_logarithm;
};

/// Of probabilities, with PyTorch's bounds, which keep a prediction of exactly 0 or 1 finite.
struct BinaryCrossEntropy : PlainTerm {
  using PlainTerm::PlainTerm;
  static double value(double x, double y, double /*parameter*/) {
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
  static double slope(double x, double y, double /*parameter*/) {
    return (x - y) / std::max(x * (1 - x), 1e-12);
  }
};

struct LogitCrossEntropy : PlainTerm {
  using PlainTerm::PlainTerm;
  static void arrange(PlanContext& ctx, ElementOperands& operands) {
    check_last_axis(ctx, operands, "pos_weight");
  }
  static double value(double x, double y, double pos_weight) {
    const double extra = (pos_weight - 1) * y;
    const double tail = std::log1p(std::exp(-std::abs(x)));
    return std::max(x, 0.0) - x * y + tail + extra * (std::max(-x, 0.0) + tail);
  }
  static double slope(double x, double y, double pos_weight) {
    const double extra = (pos_weight - 1) * y;
    return (1 + extra) / (1 + std::exp(-x)) - y - extra;
  }
};

template <class Term>
constexpr bool kLearnsParameter = requires { &Term::parameter_slope; };

template <class Term, class T>
constexpr bool kHasKernel = std::is_same_v<Term, SquaredError> && std::is_same_v<T, float>;

/// Reads the operands; writes the loss and its divisor. An absent parameter is 1.
template <class Term, class T>
void sum_terms(const Term& each, const StepArgs& args, int64_t count, LossReduction reduction) {
  const T* x = args.in<T>(0);
  const T* y = args.in<T>(1);
  const T* mask = args.in<T>(2);
  const T* parameter = args.in<T>(3);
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
    const double third = parameter == nullptr ? 1 : parameter[i];
    const double term = weight == 0 ? 0 : weight * each.value(x[i], y[i], third);
    if (reduction == LossReduction::kNone) loss[i] = static_cast<T>(term);
    total.sum += term;
    total.divisor += weight;
  }
  total.finish(reduction, loss, args.out<double>(1));
}

/// Reads the operands, the loss's gradient and its divisor; writes the gradients of the prediction
/// and of a parameter that is learned.
template <class Term, class T>
void differentiate_terms(const Term& each, const StepArgs& args, int64_t count,
                         LossReduction reduction) {
  const T* x = args.in<T>(0);
  const T* y = args.in<T>(1);
  const T* mask = args.in<T>(2);
  const T* parameter = args.in<T>(3);
  const TermGradients<T> incoming(reduction, args.in<T>(4), *args.in<double>(5));
  T* dx = args.out<T>(0);
  if constexpr (kHasKernel<Term, T>) {
    if (mask == nullptr && reduction != LossReduction::kNone) {
      kernels<LossKernels>().scaled_difference(x, y, T(2 * incoming[0]), dx, count);
      return;
    }
  }
  for (int64_t i = 0; i < count; ++i) {
    const double weight = mask == nullptr ? 1 : mask[i];
    const double third = parameter == nullptr ? 1 : parameter[i];
    dx[i] = static_cast<T>(weight == 0 ? 0 : weight * incoming[i] * each.slope(x[i], y[i], third));
    if constexpr (kLearnsParameter<Term>) {
      args.out<T>(1)[i] = static_cast<T>(
          weight == 0 ? 0 : weight * incoming[i] * each.parameter_slope(x[i], y[i], third));
    }
  }
}

/// Dense, of one type and of the terms' shape.
template <class Term>
ElementOperands conformed(PlanContext& ctx, ElementOperands operands) {
  Term::arrange(ctx, operands);
  const auto& [given, target, mask, parameter] = operands;
  const Operand x = ctx.dense(given);
  if (target && !same_squeezed(target.shape, x.shape)) {
    fail("the target has shape ", target.shape, ", but ",
         x.shape == ctx.view(0).shape ? "" : "the half of means in ", ctx.input_name(0),
         " has shape ", x.shape, ". Give a target of that shape.");
  }
  ElementOperands result = {
      x, target ? ctx.dense(ctx.cast(target, x.dtype)) : ctx.zeros(x.dtype, x.shape),
      expand_mask(ctx, mask, x.shape, x.dtype)};
  if (parameter) {
    const Operand spread = parameter.elements() == 1 ? ctx.reshape(parameter, {}) : parameter;
    result.parameter = ctx.dense(ctx.cast(spread, x.dtype).broadcast_to(x.shape));
  }
  return result;
}

template <class Term>
class ElementLoss final : public Op {
 public:
  explicit ElementLoss(AttributeReader& attributes)
      : reduction_(read_reduction(attributes)), term_(attributes) {}

  void plan(PlanContext& ctx) const override {
    const auto [x, y, mask, parameter] =
        conformed<Term>(ctx, {loss_scores(ctx), ctx.view(1), ctx.view(2), ctx.view(3)});
    const Operand loss =
        ctx.output(0, x.dtype, reduction_ == LossReduction::kNone ? x.shape : Shape{});
    const Operand divisor = ctx.allocate(DType::kFloat64, {});
    add_step(ctx, {x, y, mask, parameter}, {loss, divisor}, sum_terms<Term, float>,
             sum_terms<Term, double>);
    ctx.set_output(1, divisor);
    ctx.set_output(kSavedDivisor, divisor);
  }

  void plan_gradient(PlanContext& ctx, const Gradients& gradients) const override {
    if (!gradients.of_output(0)) return;
    const Operand own_parameter = gradients.input(3);
    const auto [x, y, mask, parameter] = conformed<Term>(
        ctx, {loss_scores(ctx), gradients.input(1), gradients.input(2), own_parameter});
    const Operand of_loss = ctx.dense(ctx.cast(gradients.of_output(0), x.dtype));
    Operand dx = ctx.allocate(x.dtype, x.shape);
    const Operand of_parameter = ctx.allocate(x.dtype, kLearnsParameter<Term> ? x.shape : Shape{});
    add_step(ctx, {x, y, mask, parameter, of_loss, gradients.output(kSavedDivisor)},
             {dx, of_parameter}, differentiate_terms<Term, float>,
             differentiate_terms<Term, double>);
    // Only mse and l1 pass a gradient to their target.
    if (gradients.input(1) && gradients.wants(1)) {
      gradients.set(1, ctx.cast(ctx.apply("Neg", {dx}), gradients.input(1).dtype));
    }
    if (kLearnsParameter<Term> && !own_parameter) {
      dx = ctx.apply("Concat", {dx, of_parameter}, {{"axis", int64_t{-1}}});
    } else if (kLearnsParameter<Term> && gradients.wants(3)) {
      // A variance that lacks the last axis then broadcasts along the first.
      const bool lacks_last = lacks_last_axis(own_parameter.shape, x.shape);
      const Operand ordered = lacks_last ? move_axis(of_parameter, x.rank() - 1, 0) : of_parameter;
      gradients.set(3, ctx.cast(ordered, own_parameter.dtype));
    }
    gradients.set(0, dx);
  }

  int follow_axis(const AxisQuery& query) const override {
    if (reduction_ != LossReduction::kNone || query.output != 0) return kMixedAxis;
    return query.from() == query.to() ? query.axis : kUntracedAxis;
  }

 private:
  static constexpr int kSavedDivisor = 2;
  using Loop = void (*)(const Term&, const StepArgs&, int64_t, LossReduction);

  void add_step(PlanContext& ctx, Operands reads, Operands writes, Loop float32,
                Loop float64) const {
    ctx.step(reads, writes,
             [loop = reads[0].dtype == DType::kFloat32 ? float32 : float64,
              count = reads[0].elements(), reduction = reduction_,
              term = term_](const StepArgs& args) { loop(term, args, count, reduction); });
  }

  LossReduction reduction_;
  Term term_;
};

template <class Term>
OpDef element_loss_row(std::string_view type, InputMask gradients, int max_inputs = 3) {
  using enum InputRole;
  return {.type = type,
          .make = make<ElementLoss<Term>>,
          .kind = OpKind::kOther,
          .roles = {kData},
          .max_inputs = max_inputs,
          .max_outputs = 2,
          .gradients = gradients,
          .saved_outputs = 1,
          .internal = true};
}

}  // namespace

void add_element_loss_ops(OpTable& table) {
  constexpr InputMask kPredictionAndTarget = 0b11;
  constexpr InputMask kMeanAndVariance = 0b1001;
  table.push_back(element_loss_row<SquaredError>("MseLoss", kPredictionAndTarget));
  table.push_back(element_loss_row<AbsoluteError>("L1Loss", kPredictionAndTarget));
  table.push_back(element_loss_row<BinaryCrossEntropy>("BceLoss", kFirstInput));
  table.push_back(element_loss_row<LogitCrossEntropy>("BceWithLogitsLoss", kFirstInput, 4));
  table.push_back(element_loss_row<HuberError>("HuberLoss", kFirstInput));
  table.push_back(element_loss_row<QuantileError>("QuantileLoss", kFirstInput, 4));
  table.push_back(element_loss_row<GaussianLikelihood>("GaussianNllLoss", kMeanAndVariance, 4));
}

}  // namespace recurra
