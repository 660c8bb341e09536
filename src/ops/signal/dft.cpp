#include <algorithm>

#include "ops/arguments.h"
#include "ops/shapes.h"
#include "ops/signal/fourier.h"
#include "ops/signal/registry.h"

namespace recurra {
namespace {

class Dft final : public Op {
  enum Input : std::uint8_t { kSignal, kLength, kAxis };

 public:
  explicit Dft(AttributeReader& attributes)
      : is_inverse_(attributes.flag("inverse")),
        is_onesided_(attributes.flag("onesided")),
        axis_(attributes.opset() < 20 ? attributes.get<int64_t>("axis", 1) : -2),
        inputs_(forward_arity(attributes.node()).inputs) {
    if (attributes.opset() < 20 && inputs_ > kAxis)
      fail("axis is an input only from opset 20 on. Make it an attribute.");
  }

  void plan(PlanContext& ctx) const override {
    require_signal(ctx);
    const int axis = find_axis(ctx);
    const Operand x = ctx.view(kSignal);
    const Fourier map = describe(ctx, x.shape[axis]);
    ctx.set_output(0, transform(ctx, map, x, axis, mirror_counts(ctx, map, x, axis)));
  }

  void plan_gradient(PlanContext& ctx, const Gradients& gradients) const override {
    const int axis = find_axis(ctx);
    const Operand x = gradients.input(kSignal);
    const Fourier map = describe(ctx, x.shape[axis]);
    const int64_t taken = std::min(x.shape[axis], map.length);
    Operand dx =
        transform(ctx, map.adjoint(taken, x.shape.back()), gradients.of_output(0), axis, {});
    if (Operand counts = mirror_counts(ctx, map, x, axis)) {
      while (counts.rank() < x.rank() - axis) counts = counts.unsqueezed(1);
      dx = ctx.apply("Mul", {dx, counts});
    }
    if (taken < x.shape[axis]) {
      const Operand unread = ctx.full(0, x.dtype, resized(x.shape, axis, x.shape[axis] - taken));
      dx = ctx.apply("Concat", {dx, unread}, {{"axis", int64_t{axis}}});
    }
    gradients.set(kSignal, dx);
  }

  int follow_axis(const AxisQuery& query) const override {
    if (query.input != kSignal || query.axis == query.from().rank() - 1) return kMixedAxis;
    int64_t axis = axis_;
    if (query.node.has_input(kAxis)) {
      const Tensor* given = query.node.constant(kAxis);
      if (given == nullptr) return kUntracedAxis;
      axis = to_ints(*given).at(0);
    }
    return keep_if(query.axis != query.first_input_axis(axis), query.axis);
  }

 private:
  bool has(const PlanContext& ctx, Input input) const {
    return input < inputs_ && ctx.has_input(input);
  }
  bool gives_reals() const { return is_inverse_ && is_onesided_; }

  int find_axis(PlanContext& ctx) const {
    const Shape shape = ctx.view(kSignal).shape;
    const int64_t given = has(ctx, kAxis) ? size_input(ctx, kAxis, -shape.rank()) : axis_;
    const int axis = normalize_axis(given, shape.rank());
    if (axis == shape.rank() - 1) {
      fail("axis ", given, " of shape ", shape,
           " holds the real and imaginary parts. Give an axis before it.");
    }
    return axis;
  }

  Fourier describe(PlanContext& ctx, int64_t entries) const {
    const int64_t length = has(ctx, kLength) ? size_input(ctx, kLength)
                           : gives_reals()   ? 2 * (entries - 1)
                                             : entries;
    if (length < 1) {
      fail(ctx.input_name(kSignal), " has ", entries,
           " entries along the axis, which leaves nothing to transform. Feed more.");
    }
    return {.length = length,
            .is_inverse = is_inverse_,
            .scale = is_inverse_ ? 1 / static_cast<double>(length) : 1,
            .given = is_onesided_ && !is_inverse_ ? length / 2 + 1 : length,
            .parts = gives_reals() ? 1 : 2};
  }

  /// How many bins of the whole spectrum each of a one-sided one stands for. Otherwise absent.
  Operand mirror_counts(PlanContext& ctx, const Fourier& map, const Operand& x, int axis) const {
    if (!gives_reals()) return {};
    const int64_t taken = std::min(x.shape[axis], map.length);
    return ctx.derive(message("mirror counts ", taken, " ", map.length, x.dtype), {}, [&] {
      const Operand counts = ctx.zeros(x.dtype, {taken});
      const auto fill = [&](int64_t begin, int64_t end, double count) {
        if (const int64_t size = std::min(end, taken) - begin; size > 0)
          ctx.copy(ctx.full(count, x.dtype, {size}), counts.sliced(0, begin, size));
      };
      fill(0, map.length / 2 + 1, 1);
      fill(1, (map.length + 1) / 2, 2);
      return counts;
    });
  }

  static Operand transform(PlanContext& ctx, const Fourier& map, const Operand& x, int axis,
                           const Operand& window) {
    const int last = x.rank() - 2;
    const Operand moved = move_axis(x, axis, last);
    const Shape items = without_last(moved.shape, 2);
    const Operand y = plan_fourier(
        ctx, map, ctx.reshape(moved, {items.elements(), x.shape[axis], x.shape.back()}), window);
    return move_axis(ctx.reshape(y, join_shapes(items, {map.given, map.parts})), last, axis);
  }

  bool is_inverse_;
  bool is_onesided_;
  int64_t axis_;
  int inputs_;
};

}  // namespace

void add_dft_op(OpTable& table) {
  table.push_back({.type = "DFT",
                   .make = make<Dft>,
                   .kind = OpKind::kOther,
                   .roles = {InputRole::kData, InputRole::kSetting},
                   .max_inputs = 3,
                   .gradients = kFirstInput});
}

}  // namespace recurra
