#include "ops/arguments.h"
#include "ops/math/terms.h"
#include "ops/shapes.h"
#include "ops/window/registry.h"
#include "ops/window/separable_pool.h"
#include "ops/window/window_stream.h"

namespace recurra {
namespace {

using math::Formula;
using math::Term;

// Says where a pool's windows lie.
class Sliding {
 public:
  explicit Sliding(AttributeReader& attributes)
      : window_(attributes), ceil_mode_(attributes.flag("ceil_mode")) {
    if (window_.kernel_shape().empty()) {
      fail("the attribute kernel_shape is missing. Export the model again.");
    }
  }

  static Operand spatial(PlanContext& /*ctx*/, const Operand& x) { return x; }
  Window window(const Operand& x) const {
    return window_.slide(x.shape, window_.kernel_shape(), ceil_mode_);
  }
  static Operand restored(const Operand& y, const Operand& /*x*/) { return y; }

  bool stream(StreamContext& ctx, const Node& node, Padding padding) const {
    if (ctx.time_axis(node, 0) < 2) return false;
    const Shape& x = ctx.type(node.inputs[0]).shape;
    stream_window(ctx, node, window_, window_.slide(x, window_.kernel_shape(), ceil_mode_),
                  padding);
    return true;
  }

 private:
  WindowAttributes window_;
  bool ceil_mode_;
};

// One window over all the spatial axes, taken as one axis.
struct Global {
  explicit Global(AttributeReader& /*attributes*/) {}

  static Operand spatial(PlanContext& ctx, const Operand& x) {
    require_spatial(x.shape);
    return ctx.reshape(x, {x.shape[0], x.shape[1], sub_shape(x.shape, 2, x.rank()).elements()});
  }
  static Window window(const Operand& x) {
    return {{.input = x.shape[2], .kernel = std::max<int64_t>(x.shape[2], 1)}};
  }
  static Operand restored(Operand y, const Operand& x) {
    while (y.rank() < x.rank()) y = y.unsqueezed(y.rank());
    return y;
  }

  static bool stream(StreamContext& /*ctx*/, const Node& /*node*/, Padding /*padding*/) {
    return false;
  }
};

class MaxRule {
 public:
  explicit MaxRule(AttributeReader& attributes)
      : column_major_(attributes.node().type == "MaxPool" && attributes.flag("storage_order")) {}

  Operand pool(PlanContext& ctx, const Operand& x, const Window& window) const {
    const bool is_byte = x.dtype == DType::kInt8 || x.dtype == DType::kUint8;
    const Operand numbers = is_byte ? ctx.cast(x, DType::kFloat32) : x;
    if (!ctx.wants_output(1)) {
      return ctx.cast(plan_pool(ctx, numbers, window, Pooling::kMaximum), x.dtype);
    }
    const Maxima maxima = plan_maxima(ctx, numbers, window, column_major_);
    ctx.set_output(1, maxima.indices);
    return ctx.cast(maxima.values, x.dtype);
  }

  static Operand gradient(PlanContext& ctx, const Operand& x, const Operand& /*y*/,
                          const Operand& dy, const Window& window) {
    return plan_maxima_gradient(ctx, x, dy, window);
  }

  static Padding padding() { return Padding::kLowest; }

 private:
  bool column_major_;
};

class MeanRule {
 public:
  explicit MeanRule(AttributeReader& attributes)
      : pooling_(attributes.node().type == "AveragePool" && attributes.flag("count_include_pad")
                     ? Pooling::kMeanWithPadding
                     : Pooling::kMean) {}

  Operand pool(PlanContext& ctx, const Operand& x, const Window& window) const {
    return plan_pool(ctx, x, window, pooling_);
  }

  Operand gradient(PlanContext& ctx, const Operand& x, const Operand& /*y*/, const Operand& dy,
                   const Window& window) const {
    const auto is_whole = [](const WindowAxis& axis) {
      return axis.output == 1 && axis.kernel == axis.input && !axis.meets_padding();
    };
    if (x.elements() == 0 || !std::ranges::all_of(window, is_whole)) {
      return plan_pool_gradient(ctx, dy, window, pooling_);
    }
    const double share = static_cast<double>(dy.elements()) / static_cast<double>(x.elements());
    return ctx.apply("Mul", {dy, ctx.scalar(share, dy.dtype)}).broadcast_to(x.shape);
  }

  Padding padding() const {
    return pooling_ == Pooling::kMean ? Padding::kUncounted : Padding::kZeros;
  }

 private:
  Pooling pooling_;
};

Term power(Term x, double exponent) { return apply(math::Primitive::kPow, x, exponent); }

Term window_sums(Term x, const Window& window) {
  Formula& formula = x.formula();
  return formula.load(plan_pool(formula.context(), formula.result(x), window, Pooling::kSum));
}

// The transpose of `window_sums`.
Term spread_sums(Term y, const Window& window) {
  Formula& formula = y.formula();
  return formula.load(
      plan_pool_gradient(formula.context(), formula.result(y), window, Pooling::kSum));
}

class LpRule {
 public:
  explicit LpRule(AttributeReader& attributes)
      : p_(static_cast<double>(attributes.get<int64_t>("p", 2))) {
    if (p_ < 1) fail("the attribute p is ", p_, ". Make it at least 1.");
  }

  Operand pool(PlanContext& ctx, const Operand& x, const Window& window) const {
    require_wide_float(x.dtype);
    Formula formula(ctx);
    return formula.result(power(window_sums(power(abs(formula.load(x)), p_), window), 1 / p_));
  }

  // dy/dx = sign(x) * (|x| / y)^(p - 1), and 0 in a window of zeros.
  Operand gradient(PlanContext& ctx, const Operand& x, const Operand& y, const Operand& dy,
                   const Window& window) const {
    Formula formula(ctx);
    const Term input = formula.load(x);
    const Term norm = formula.load(y);
    const Term shares = select(equal(norm, 0), 0, formula.load(dy) / power(norm, p_ - 1));
    return formula.result(
        times_sign(power(abs(input), p_ - 1) * spread_sums(shares, window), input));
  }

  static Padding padding() { return Padding::kZeros; }

 private:
  double p_;
};

template <class Place, class Rule>
class Pool final : public Op {
 public:
  explicit Pool(AttributeReader& attributes) : place_(attributes), rule_(attributes) {}

  void plan(PlanContext& ctx) const override {
    const Operand x = Place::spatial(ctx, ctx.view(0));
    ctx.set_output(0, Place::restored(rule_.pool(ctx, x, place_.window(x)), ctx.view(0)));
  }

  void plan_gradient(PlanContext& ctx, const Gradients& gradients) const override {
    if (!gradients.of_output(0)) return;
    const Operand x = Place::spatial(ctx, gradients.input(0));
    const Operand dx =
        rule_.gradient(ctx, x, Place::spatial(ctx, gradients.output(0)),
                       Place::spatial(ctx, gradients.of_output(0)), place_.window(x));
    gradients.set(0, ctx.reshape(dx, gradients.input(0).shape));
  }

  // The indices of maxima count through all the axes.
  int follow_axis(const AxisQuery& query) const override {
    return keep_if(query.axis < 2 && query.output == 0, query.axis);
  }

  bool stream(StreamContext& ctx, const Node& node) const override {
    return place_.stream(ctx, node, rule_.padding());
  }

 private:
  Place place_;
  Rule rule_;
};

// y = x * d^-beta, where d = bias + alpha / size * (the sum of x^2 over neighbouring channels).
class Lrn final : public Op {
 public:
  explicit Lrn(AttributeReader& attributes)
      : size_(attributes.require<int64_t>("size")),
        alpha_(attributes.get<double>("alpha", 1e-4F)),
        beta_(attributes.get<double>("beta", 0.75)),
        bias_(attributes.get<double>("bias", 1)) {
    if (size_ < 1 || size_ > INT32_MAX) fail("the attribute size is ", size_, ". Make it a count.");
  }

  void plan(PlanContext& ctx) const override {
    Formula formula(ctx);
    const Term x = formula.load(as_line(ctx, ctx.view(0)));
    ctx.set_output(0, formula.result(reshape(x * power(divisor(x), -beta_), ctx.view(0).shape)));
  }

  void plan_gradient(PlanContext& ctx, const Gradients& gradients) const override {
    Formula formula(ctx);
    const Term x = formula.load(as_line(ctx, gradients.input(0)));
    const Term d = divisor(x);
    const Term direct = formula.load(as_line(ctx, gradients.of_output(0))) * power(d, -beta_);
    const Term shared = spread_sums(direct * x / d, window(x.shape()));
    const Term dx = direct - x * shared * (2 * beta_ * alpha_ / static_cast<double>(size_));
    set_gradient(gradients, 0, reshape(dx, gradients.input(0).shape));
  }

  int follow_axis(const AxisQuery& query) const override {
    return keep_if(query.axis != 1, query.axis);
  }

 private:
  // [batch, 1, channels, positions], so that the channels are a spatial axis.
  static Operand as_line(PlanContext& ctx, const Operand& x) {
    return Global::spatial(ctx, x.rank() == 2 ? x.unsqueezed(2) : x).unsqueezed(1);
  }

  Window window(const Shape& x) const {
    return {{.input = x[2], .output = x[2], .kernel = size_, .pad = (size_ - 1) / 2},
            {.input = x[3], .output = x[3]}};
  }

  Term divisor(Term x) const {
    require_wide_float(x.dtype());
    return window_sums(square(x), window(x.shape())) * (alpha_ / static_cast<double>(size_)) +
           bias_;
  }

  int64_t size_;
  double alpha_;
  double beta_;
  double bias_;
};

template <class T>
OpDef pool_row(std::string_view type, int max_outputs = 1) {
  return {.type = type,
          .make = make<T>,
          .kind = OpKind::kOther,
          .roles = {InputRole::kData},
          .max_outputs = max_outputs,
          .gradients = kFirstInput};
}

}  // namespace

void add_pool_ops(OpTable& table) {
  table.push_back(pool_row<Pool<Sliding, MaxRule>>("MaxPool", 2));
  table.push_back(pool_row<Pool<Sliding, MeanRule>>("AveragePool"));
  table.push_back(pool_row<Pool<Sliding, LpRule>>("LpPool"));
  table.push_back(pool_row<Pool<Global, MaxRule>>("GlobalMaxPool"));
  table.push_back(pool_row<Pool<Global, MeanRule>>("GlobalAveragePool"));
  table.push_back(pool_row<Pool<Global, LpRule>>("GlobalLpPool"));
  table.push_back(pool_row<Lrn>("LRN"));
}

}  // namespace recurra
