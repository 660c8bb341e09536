// Running totals along one axis.

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <type_traits>

#include "kernels/isa.h"
#include "kernels/reduce.h"
#include "ops/math/elementwise.h"
#include "ops/math/lanes.h"
#include "ops/math/registry.h"
#include "ops/stream_context.h"

namespace recurra::math {
namespace {

struct Direction {
  int axis;
  bool reverse = false;
  /// Each total leaves out its own element.
  bool exclusive = false;
};

constexpr int kWideWalk = 4;

template <class T>
struct Walk {
  using Total = std::conditional_t<std::is_integral_v<T>, T, double>;

  const T* x;
  const T* weights;
  T* y;
  int64_t length;
  int64_t step;
  int64_t apart;
  bool exclusive;
  double identity;

  /// Walks neighbouring lanes together, so that none waits for its own sum.
  template <int kWidth, class Next>
  void run(int64_t at, Next next) const {
    std::array<Total, kWidth> totals;
    totals.fill(static_cast<Total>(identity));
    const auto each = [](const auto& body) {
#pragma GCC unroll 8
      for (int lane = 0; lane < kWidth; ++lane) body(lane);
    };
    const Walk walk = *this;
    for (int64_t i = 0; i < walk.length; ++i, at += walk.step) {
      std::array<T, kWidth> in;
      each([&](int lane) { in[lane] = walk.x[at + lane * walk.apart]; });
      const auto write = [&](int lane) {
        walk.y[at + lane * walk.apart] = static_cast<T>(totals[lane]);
      };
      if (walk.exclusive) each(write);
      each([&](int lane) {
        totals[lane] = static_cast<Total>(next(totals[lane], static_cast<Total>(in[lane])));
      });
      if (!walk.exclusive) each(write);
      if (walk.weights != nullptr)
        each([&](int lane) { totals[lane] *= walk.weights[at + lane * walk.apart]; });
    }
  }
};

/// Walks each lane with a total, which starts as `identity` and becomes next(total, x) or, given
/// weights, next(total, x) * weight. Floats are totalled in double; integers wrap around.
template <class Next>
Term scan(Term x, Direction direction, double identity, Next next, Term weights = {}) {
  Formula& formula = x.formula();
  PlanContext& ctx = formula.context();
  const Operand in = ctx.dense(formula.working(x));
  const Operand factors = weights.present() ? ctx.dense(formula.working(weights)) : Operand{};
  const Operand out = ctx.allocate(in.dtype, in.shape);
  const Lanes lanes(in.shape, direction.axis);
  const DType stored = is_integer(in.dtype) ? DType::kUint64 : in.dtype;
  dispatch<float, double, std::uint64_t>(stored, [&]<class T>() {
    plan_lane_runs(
        ctx, lanes, {in, factors}, {out},
        [=](const StepArgs& args, int64_t /*lane*/, int64_t start, int64_t count) {
          const int64_t step = direction.reverse ? -lanes.stride : lanes.stride;
          int64_t at = start + (direction.reverse ? (lanes.length - 1) * lanes.stride : 0);
          const Walk<T> walk{args.in<T>(0), args.in<T>(1), args.out<T>(0),      lanes.length,
                             step,          lanes.apart(), direction.exclusive, identity};
          if constexpr (std::is_same_v<Next, std::plus<>>) {
            if constexpr (std::is_same_v<T, float>) {
              const auto sums = kernels<ReduceKernels>().running_sums;
              if (sums != nullptr && walk.apart == 1 && count >= 2 * kWideWalk && !walk.exclusive &&
                  walk.weights == nullptr) {
                return sums(walk.x + at, walk.y + at, walk.length, step, count);
              }
            }
            for (; count >= kWideWalk; count -= kWideWalk, at += kWideWalk * walk.apart) {
              walk.template run<kWideWalk>(at, next);
            }
          }
          for (; count > 0; --count, at += walk.apart) walk.template run<1>(at, next);
        });
  });
  return formula.load(out, x.dtype());
}

Term running_sum(Term x, Direction direction, Term weights = {}) {
  return scan(x, direction, 0, std::plus{}, weights);
}

Term running_product(Term x, Direction direction) {
  return scan(x, direction, 1, std::multiplies{});
}

/// Each chunk goes on from the total so far, which starts as `neutral`.
void stream_totals(StreamContext& ctx, const Node& node, std::string_view role, double neutral,
                   bool exclusive) {
  const ValueId x = node.inputs[0];
  const int axis = ctx.time_axis(node, 0);
  ctx.set_timing(node.outputs[0], ctx.exact_frames(node, 0));
  const Carried total =
      ctx.carry({.name = ctx.state_name(node, role), .like = x, .axis = axis, .frames = 1},
                neutral == 0 ? kNoValue : ctx.scalar(neutral, ctx.type(x).dtype));
  Graph& graph = ctx.step();
  std::vector<ValueId> inputs = node.inputs;
  inputs[0] = graph.add_node("Concat", {total.value, x}, {{"axis", int64_t{axis}}});
  Attributes attributes = node.attributes;
  attributes.erase("exclusive");
  const ValueId totals = graph.add_node(node.type, inputs, attributes);
  ctx.set_next(total, ctx.slice(totals, axis, -1));
  const ValueId own = exclusive ? ctx.slice(totals, axis, 0, -1) : ctx.slice(totals, axis, 1);
  ctx.emit({.type = "Identity", .inputs = {own}, .outputs = node.outputs});
}

template <bool kProduct>
class Cumulative final : public Op {
 public:
  explicit Cumulative(AttributeReader& attributes)
      : reverse_(attributes.flag("reverse")), exclusive_(attributes.flag("exclusive")) {}

  void plan(PlanContext& ctx) const override {
    const Direction direction = {given_axis(ctx), reverse_, exclusive_};
    Formula formula(ctx);
    const Term x = require(Types::kNumbers, formula.input(0));
    ctx.set_output(
        0, formula.result(kProduct ? running_product(x, direction) : running_sum(x, direction)));
  }

  void plan_gradient(PlanContext& ctx, const Gradients& gradients) const override {
    if (!gradients.wants(0)) return;
    const int axis = given_axis(ctx);
    Formula formula(ctx);
    const Term g = formula.load(gradients.of_output(0));
    if (!kProduct) {
      set_gradient(gradients, 0, running_sum(g, {axis, !reverse_, exclusive_}));
      return;
    }
    // The product of the elements before, times what those after make of the gradient. There is no
    // division, so zeros are safe.
    const Term x = formula.load(gradients.input(0));
    const Term after =
        exclusive_ ? after_exclusive(g, x, axis) : running_sum(g, {axis, !reverse_}, x);
    set_gradient(gradients, 0, running_product(x, {axis, reverse_, true}) * after);
  }

  int follow_axis(const AxisQuery& query) const override {
    const Tensor* along = query.node.constant(1);
    if (along == nullptr) return kUntracedAxis;
    return keep_if(query.input == 0 && query.axis != query.first_input_axis(to_ints(*along).at(0)),
                   query.axis);
  }

  bool stream(StreamContext& ctx, const Node& node) const override {
    if (ctx.time_axis(node, 0) < 0) return false;
    const int rank = ctx.type(node.inputs[0]).shape.rank();
    if (normalize_axis(ctx.fixed_ints(node, 1).at(0), rank) != ctx.time_axis(node, 0)) return false;
    if (reverse_) ctx.refuse_look_ahead(node, "it runs backwards, so it looks ahead");
    stream_totals(ctx, node, kProduct ? "product" : "sum", kProduct ? 1 : 0, exclusive_);
    return true;
  }

 private:
  static int given_axis(PlanContext& ctx) {
    return normalize_axis(single_int(ctx, 1, "axis"), ctx.view(0).rank());
  }

  /// An exclusive product is an inclusive one moved on by a place, so its gradient moves back.
  Term after_exclusive(Term g, Term x, int axis) const {
    const auto latest = [](auto /*total*/, auto value) { return value; };
    return running_sum(scan(g, {axis, !reverse_, true}, 0, latest), {axis, !reverse_}, x);
  }

  bool reverse_;
  bool exclusive_;
};

class LogCumSumExp final : public Op {
 public:
  explicit LogCumSumExp(AttributeReader& attributes) : axis_(attributes.get<int64_t>("axis", 0)) {}

  void plan(PlanContext& ctx) const override {
    Formula formula(ctx);
    const Term x = require(Types::kFloats, formula.input(0));
    ctx.set_output(0, formula.result(totals(x, false)));
  }

  void plan_gradient(PlanContext& ctx, const Gradients& gradients) const override {
    Formula formula(ctx);
    const Term x = formula.load(gradients.input(0));
    const Term y = totals(x, false);
    const Term g = formula.load(gradients.of_output(0));
    // Each total is split between its own element and the total before it. No share is above 1.
    const auto share = [&](Term part) { return select(equal(part, -kInfinity), 0, exp(part - y)); };
    const Direction back = {normalize_axis(axis_, x.shape().rank()), true};
    set_gradient(gradients, 0, share(x) * running_sum(g, back, share(totals(x, true))));
  }

  int follow_axis(const AxisQuery& query) const override {
    return keep_if(query.axis != query.first_input_axis(axis_), query.axis);
  }

  bool stream(StreamContext& ctx, const Node& node) const override {
    const int rank = ctx.type(node.inputs[0]).shape.rank();
    if (normalize_axis(axis_, rank) != ctx.time_axis(node, 0)) return false;
    stream_totals(ctx, node, "sum", -kInfinity, false);
    return true;
  }

 private:
  static double log_add_exp(double a, double b) {
    if (std::isnan(a) || std::isnan(b)) return a + b;
    const double high = std::max(a, b);
    return std::isinf(high) ? high : high + std::log1p(std::exp(std::min(a, b) - high));
  }

  Term totals(Term x, bool exclusive) const {
    const auto next = [](auto a, auto b) {
      return log_add_exp(static_cast<double>(a), static_cast<double>(b));
    };
    return scan(x, {normalize_axis(axis_, x.shape().rank()), false, exclusive}, -kInfinity, next);
  }

  int64_t axis_;
};

}  // namespace

void add_cumulative_ops(OpTable& table) {
  using enum InputRole;
  table.push_back(formula_row("CumSum", make<Cumulative<false>>, OpKind::kOther, {kData, kSetting},
                              2, 2, kFirstInput));
  table.push_back(formula_row("CumProd", make<Cumulative<true>>, OpKind::kOther, {kData, kSetting},
                              2, 2, kFirstInput));
  table.push_back(
      formula_row("LogCumSumExp", make<LogCumSumExp>, OpKind::kOther, {kData}, 1, 1, kFirstInput));
}

}  // namespace recurra::math
