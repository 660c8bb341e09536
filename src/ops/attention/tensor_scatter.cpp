#include "ops/arguments.h"
#include "ops/attention/heads.h"
#include "ops/attention/registry.h"
#include "ops/shapes.h"
#include "ops/tensor/registry.h"

namespace recurra {
namespace {

/// Writes new steps into a cache of keys or values, from a position of each row's own.
class TensorScatter final : public Op {
  enum Input : std::uint8_t { kCache, kUpdate, kStarts };

 public:
  explicit TensorScatter(AttributeReader& attributes)
      : axis_(attributes.get<int64_t>("axis", -2)),
        wraps_(read_choice<bool>(attributes, "mode", {{"linear", false}, {"circular", true}})) {}

  void plan(PlanContext& ctx) const override {
    const Operand places = find_places(ctx, ctx.view(kStarts));
    ctx.set_output(0, ctx.apply("ScatterElements", {ctx.view(kCache), places, ctx.view(kUpdate)},
                                {{"axis", axis_}}));
  }

  void plan_gradient(PlanContext& ctx, const Gradients& gradients) const override {
    const Operand places = find_places(ctx, gradients.input(kStarts));
    const Operand dy = gradients.of_output(0);
    const Operand zeros = ctx.full(0, dy.dtype, places.shape);
    gradients.set(kCache, ctx.apply("ScatterElements", {dy, places, zeros}, {{"axis", axis_}}));
    gradients.set(kUpdate, ctx.apply("GatherElements", {dy, places}, {{"axis", axis_}}));
  }

  int follow_axis(const AxisQuery& query) const override {
    return keep_if(query.axis != query.first_input_axis(axis_), query.axis);
  }

 private:
  /// For each element of the update, its position along the axis.
  Operand find_places(PlanContext& ctx, const Operand& starts) const {
    const Shape cache = ctx.view(kCache).shape;
    const Shape update = ctx.view(kUpdate).shape;
    const int axis = normalize_axis(axis_, cache.rank());
    if (axis == 0 || update.rank() != cache.rank() || update[axis] > cache[axis] ||
        resized(update, axis, cache[axis]) != cache) {
      fail("it writes ", update, " into ", cache, " along axis ", axis_,
           ". Give an axis after the batch's, and an update that is shorter in that one alone.");
    }
    Shape ones = cache;
    for (int64_t& size : ones) size = 1;
    Operand places =
        ctx.reshape(count_from(ctx, 0, update[axis]), resized(ones, axis, update[axis]));
    if (starts && update.elements() != 0) {
      places = ctx.apply(
          "Add", {places, ctx.reshape(index_input(ctx, kStarts), resized(ones, 0, cache[0]))});
      if (wraps_) places = ctx.apply("Mod", {places, ctx.constant(ints_tensor({cache[axis]}))});
    }
    return places.broadcast_to(update);
  }

  int64_t axis_;
  bool wraps_;
};

}  // namespace

void add_tensor_scatter_op(OpTable& table) {
  using enum InputRole;
  table.push_back(moving_op<TensorScatter>("TensorScatter", OpKind::kMove,
                                           {kSource, kSource, kIndices}, 2, 3, 0b11));
}

}  // namespace recurra
