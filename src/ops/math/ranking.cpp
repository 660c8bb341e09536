// Ops that find where the largest or smallest elements are.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/interrupt.h"
#include "ops/math/elementwise.h"
#include "ops/math/lanes.h"
#include "ops/math/registry.h"

namespace recurra::math {
namespace {

template <class Body>
void dispatch_working(DType dtype, const Body& body) {
  dispatch<float, double, int64_t, std::uint64_t>(dtype, body);
}

/// Looks for the extreme that a vectorised reduction has found. If there is a NaN, that is NaN.
template <Reduction kReduction>
class ArgExtreme final : public Op {
 public:
  explicit ArgExtreme(AttributeReader& attributes)
      : axis_(attributes.get<int64_t>("axis", 0)),
        keep_axis_(attributes.flag("keepdims", true)),
        last_(attributes.flag("select_last_index")) {}

  void plan(PlanContext& ctx) const override {
    const Operand x = working_input(ctx, ctx.view(0), Types::kNumbers);
    const int axis = normalize_axis(axis_, x.rank());
    const Lanes lanes(x.shape, axis);
    if (lanes.length == 0 && lanes.count > 0) {
      fail("axis ", axis, " of shape ", x.shape,
           " is empty, so it has no extreme. Feed at least one element.");
    }
    Formula formula(ctx);
    const Operand extremes =
        ctx.dense(formula.result(reduce(kReduction, formula.load(x), 1U << axis)));
    const Operand y = ctx.allocate(DType::kInt64, extremes.shape);
    dispatch_working(x.dtype, [&]<class T>() {
      plan_lanes(ctx, lanes, {x, extremes}, {y},
                 [lanes, last = last_](const StepArgs& args, int64_t lane) {
                   const T* values = args.in<T>(0) + lanes.start(lane);
                   const T extreme = args.in<T>(1)[lane];
                   const int64_t end = last ? 0 : lanes.length - 1;
                   int64_t i = last ? lanes.length - 1 : 0;
                   for (; i != end; i += last ? -1 : 1) {
                     const T value = values[i * lanes.stride];
                     if (value == extreme || std::isnan(value)) break;
                   }
                   args.out<int64_t>(0)[lane] = i;
                 });
    });
    ctx.set_output(0, keep_axis_ ? y : y.indexed(axis, 0));
  }

  int follow_axis(const AxisQuery& query) const override {
    const int along = query.first_input_axis(axis_);
    return keep_if(query.axis != along, query.axis < along ? query.axis : query.broadcast());
  }

 private:
  int64_t axis_;
  bool keep_axis_;
  bool last_;
};

/// Whether one position of a lane ranks before another. NaN is largest, and ties go by position.
template <class T>
struct RanksBefore {
  const T* values;
  int64_t stride;
  bool largest;

  T at(int64_t i) const { return values[i * stride]; }
  bool operator()(int64_t i, int64_t j) const {
    const T a = at(largest ? i : j);
    const T b = at(largest ? j : i);
    if (a < b) return false;
    if (a > b) return true;
    return std::isnan(a) != std::isnan(b) ? std::isnan(a) : i < j;
  }
};

class TopK final : public Op {
 public:
  explicit TopK(AttributeReader& attributes)
      : axis_(attributes.get<int64_t>("axis", -1)), largest_(attributes.flag("largest", true)) {
    // Sorted is one of the orders that sorted=0 allows.
    attributes.flag("sorted");
    if (attributes.opset() < 10) k_ = attributes.require<int64_t>("k");
  }

  void plan(PlanContext& ctx) const override {
    const int64_t k = k_ ? *k_ : single_int(ctx, 1, "K");
    const auto [values, indices] = choose(ctx, ctx.view(0), k);
    ctx.set_output(0, ctx.cast(values, ctx.view(0).dtype));
    if (ctx.wants_output(1)) ctx.set_output(1, indices);
  }

  void plan_gradient(PlanContext& ctx, const Gradients& gradients) const override {
    if (!gradients.wants(0) || !gradients.of_output(0)) return;
    const Operand x = gradients.input(0);
    const Operand g = working_input(ctx, gradients.of_output(0), Types::kFloats);
    const int axis = normalize_axis(axis_, x.rank());
    const int64_t k = g.shape[axis];
    const Operand indices = gradients.output(1) ? gradients.output(1) : choose(ctx, x, k).second;
    const Operand of_x = ctx.zeros(g.dtype, x.shape);
    const Lanes lanes(x.shape, axis);
    dispatch_float(g.dtype, [&]<class T>() {
      plan_lanes(ctx, lanes, {g, ctx.dense(indices)}, {of_x},
                 [=](const StepArgs& args, int64_t lane) {
                   T* to = args.out<T>(0) + lanes.start(lane);
                   for (int64_t i = 0, at = lanes.start(lane, k); i < k; ++i, at += lanes.stride) {
                     to[args.in<int64_t>(1)[at] * lanes.stride] = args.in<T>(0)[at];
                   }
                 });
    });
    gradients.set(0, ctx.cast(of_x, x.dtype));
  }

  int follow_axis(const AxisQuery& query) const override {
    return keep_if(query.input == 0 && query.axis != query.first_input_axis(axis_), query.axis);
  }

 private:
  std::pair<Operand, Operand> choose(PlanContext& ctx, const Operand& input, int64_t k) const {
    const Operand x = working_input(ctx, input, Types::kNumbers);
    const int axis = normalize_axis(axis_, x.rank());
    const Lanes lanes(x.shape, axis);
    if (k < 0 || k > lanes.length) {
      fail("K is ", k, ", but axis ", axis, " of shape ", x.shape, " has ", lanes.length,
           " elements. Make K between 0 and that.");
    }
    Shape shape = x.shape;
    shape[axis] = k;
    const Operand values = ctx.allocate(x.dtype, shape);
    const Operand indices = ctx.allocate(DType::kInt64, shape);
    const Operand heaps = ctx.allocate(DType::kInt64, shape);
    dispatch_working(x.dtype, [&]<class T>() {
      plan_lanes(ctx, lanes, {x}, {values, indices, heaps},
                 [=, largest = largest_](const StepArgs& args, int64_t lane) {
                   const T* from = args.in<T>(0) + lanes.start(lane);
                   const std::span best(args.out<int64_t>(2) + lane * k, k);
                   find_best(best, lanes.length, RanksBefore<T>{from, lanes.stride, largest});
                   int64_t at = lanes.start(lane, k);
                   for (const int64_t index : best) {
                     args.out<T>(0)[at] = from[index * lanes.stride];
                     args.out<int64_t>(1)[at] = index;
                     at += lanes.stride;
                   }
                 });
    });
    return {values, indices};
  }

  /// Keeps the best positions so far in a heap, with the worst of them on top.
  template <class T>
  static void find_best(std::span<int64_t> best, int64_t length, RanksBefore<T> before) {
    std::iota(best.begin(), best.end(), 0);
    std::make_heap(best.begin(), best.end(), before);
    constexpr int64_t kStepsPerHeapChange = 64;
    InterruptMeter meter;
    T worst = before.at(best.front());
    for (int64_t i = std::ssize(best); i < length; ++i) {
      const T value = before.at(i);
      if ((before.largest ? value <= worst : value >= worst) || !before(i, best.front())) continue;
      std::pop_heap(best.begin(), best.end(), before);
      best.back() = i;
      std::push_heap(best.begin(), best.end(), before);
      worst = before.at(best.front());
      meter.count(kStepsPerHeapChange);
    }
    for (auto end = best.end(); end != best.begin(); --end) {
      std::pop_heap(best.begin(), end, before);
      meter.count(kStepsPerHeapChange);
    }
  }

  int64_t axis_;
  bool largest_;
  std::optional<int64_t> k_;
};

}  // namespace

void add_ranking_ops(OpTable& table) {
  using enum InputRole;
  table.push_back(formula_row("ArgMax", make<ArgExtreme<Reduction::kMax>>, OpKind::kOther, {kData},
                              1, 1, kNoInputs));
  table.push_back(formula_row("ArgMin", make<ArgExtreme<Reduction::kMin>>, OpKind::kOther, {kData},
                              1, 1, kNoInputs));
  table.push_back(
      formula_row("TopK", make<TopK>, OpKind::kOther, {kData, kSetting}, 1, 2, kFirstInput));
  table.back().max_outputs = 2;
}

}  // namespace recurra::math
