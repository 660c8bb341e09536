#include <utility>

#include "ops/arguments.h"
#include "ops/attention/heads.h"
#include "ops/attention/registry.h"
#include "ops/shapes.h"

namespace recurra {
namespace {

/// Turns pairs of features by angles that depend on the position.
class RotaryEmbedding final : public Op {
  enum Input : std::uint8_t { kFeatures, kCosines, kSines, kPositions };
  using Pair = std::pair<Operand, Operand>;

 public:
  explicit RotaryEmbedding(AttributeReader& attributes)
      : heads_(attributes.get<int64_t>("num_heads", 0)),
        width_(attributes.get<int64_t>("rotary_embedding_dim", 0)),
        is_interleaved_(attributes.flag("interleaved")) {}

  void plan(PlanContext& ctx) const override {
    const Operand x = split_heads(ctx, ctx.view(kFeatures), heads_);
    const Operand y = turn(ctx, x, factors(ctx, kCosines, x, ctx.view(kPositions)),
                           factors(ctx, kSines, x, ctx.view(kPositions)));
    ctx.set_output(0, join_heads(ctx, y, ctx.view(kFeatures).rank()));
  }

  void plan_gradient(PlanContext& ctx, const Gradients& gradients) const override {
    const Operand positions = gradients.input(kPositions);
    const Operand x = split_heads(ctx, gradients.input(kFeatures), heads_);
    const Operand dy = split_heads(ctx, gradients.of_output(0), heads_);
    const Operand dx = turn(ctx, dy, factors(ctx, kCosines, x, positions),
                            ctx.apply("Neg", {factors(ctx, kSines, x, positions)}));
    gradients.set(kFeatures, join_heads(ctx, dx, gradients.input(kFeatures).rank()));

    const auto [x1, x2] = halves(x);
    const auto [d1, d2] = halves(dy);
    const auto set = [&](Input input, std::string_view op, const Pair& a, const Pair& b) {
      if (!gradients.wants(input)) return;
      Operand each =
          ctx.apply("ReduceSum", {combine(ctx, op, a, b), ctx.constant(ints_tensor({1}))})
              .indexed(1, 0);
      if (positions) {
        const Operand rows = positions.broadcast_to(without_last(each.shape, 1)).unsqueezed(2);
        each =
            ctx.apply("ScatterND", {ctx.full(0, x.dtype, gradients.input(input).shape), rows, each},
                      {{"reduction", std::string("add")}});
      }
      gradients.set(input, each);
    };
    set(kCosines, "Add", {d1, x1}, {d2, x2});
    set(kSines, "Sub", {d2, x1}, {d1, x2});
  }

  int follow_axis(const AxisQuery& query) const override {
    const int last = query.to().rank() - 1;
    if (query.input == kFeatures) return keep_if(query.axis != last, query.axis);
    if (query.input != kPositions && query.node.has_input(kPositions)) return kMixedAxis;
    return query.axis == 0 ? 0 : keep_if(query.axis == 1, last - 1);
  }

 private:
  /// a.first * a.second, plus or minus the same of b.
  static Operand combine(PlanContext& ctx, std::string_view op, const Pair& a, const Pair& b) {
    return ctx.apply(
        op, {ctx.apply("Mul", {a.first, a.second}), ctx.apply("Mul", {b.first, b.second})});
  }

  int64_t pair_count(const Operand& x) const {
    const int64_t width = width_ == 0 ? x.shape[3] : width_;
    if (width < 0 || width > x.shape[3] || width % 2 != 0) {
      fail("it turns ", width, " features of heads of ", x.shape[3],
           ". Give an even number that they have.");
    }
    return width / 2;
  }

  Pair halves(const Operand& x) const {
    const int64_t pairs = pair_count(x);
    if (is_interleaved_) return {x.sliced(3, 0, pairs, 2), x.sliced(3, 1, pairs, 2)};
    return {x.sliced(3, 0, pairs), x.sliced(3, pairs, pairs)};
  }

  /// [batch, 1, steps, pairs].
  Operand factors(PlanContext& ctx, Input input, const Operand& x, const Operand& positions) const {
    require_wide_float(x.dtype);
    require_same_dtype(ctx, input, kFeatures);
    require_rank(ctx, input, positions ? 2 : 3, positions ? 2 : 3);
    if (positions) require_rank(ctx, kPositions, 2, 2);
    Operand table = ctx.view(input);
    if (table.shape.back() != pair_count(x)) {
      fail(ctx.input_name(input), " has shape ", table.shape, ". Give it a column for each of the ",
           pair_count(x), " pairs of features.");
    }
    if (positions) table = ctx.apply("Gather", {table, positions});
    return table.broadcast_to({x.shape[0], x.shape[2], pair_count(x)}).unsqueezed(1);
  }

  Operand turn(PlanContext& ctx, const Operand& x, const Operand& cos, const Operand& sin) const {
    const auto [x1, x2] = halves(x);
    const int64_t width = 2 * pair_count(x);
    const int64_t axis = is_interleaved_ ? 4 : 3;
    const Operand turned = ctx.apply("Concat",
                                     {combine(ctx, "Sub", {cos, x1}, {sin, x2}).unsqueezed(axis),
                                      combine(ctx, "Add", {sin, x1}, {cos, x2}).unsqueezed(axis)},
                                     {{"axis", axis}});
    return ctx.apply(
        "Concat",
        {ctx.reshape(turned, resized(x.shape, 3, width)), x.sliced(3, width, x.shape[3] - width)},
        {{"axis", int64_t{3}}});
  }

  int64_t heads_;
  int64_t width_;
  bool is_interleaved_;
};

}  // namespace

void add_rotary_op(OpTable& table) {
  using enum InputRole;
  table.push_back({.type = "RotaryEmbedding",
                   .make = make<RotaryEmbedding>,
                   .kind = OpKind::kOther,
                   .roles = {kData, kData, kData, kIndices},
                   .min_inputs = 3,
                   .max_inputs = 4,
                   .gradients = 0b111});
}

}  // namespace recurra
