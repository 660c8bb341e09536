// Ops that join tensors along an axis, or cut them apart.

#include <algorithm>

#include "ops/arguments.h"
#include "ops/stream_context.h"
#include "ops/tensor/registry.h"

namespace recurra {
namespace {

/// The parts agree in all but `axis`.
Operand concatenate(PlanContext& ctx, const std::vector<Operand>& parts, int axis) {
  Shape shape = parts[0].shape;
  shape[axis] = 0;
  for (const Operand& part : parts) {
    shape[axis] += part.shape[axis];
    shape.elements();
  }
  for (const Operand& part : parts) {
    if (part.shape == shape) return part;
  }
  const Operand result = ctx.allocate(parts[0].dtype, shape);
  int64_t start = 0;
  for (const Operand& part : parts) {
    if (part.elements() != 0) ctx.place(part, result.sliced(axis, start, part.shape[axis]));
    start += part.shape[axis];
  }
  return result;
}

class Concat final : public Op {
 public:
  explicit Concat(AttributeReader& attributes) : axis_(attributes.require<int64_t>("axis")) {}

  void plan(PlanContext& ctx) const override {
    const int axis = normalize_axis(axis_, ctx.view(0).rank());
    std::vector<Operand> parts;
    parts.reserve(ctx.input_count());
    int first = 0;
    for (int index = 0; index < ctx.input_count(); ++index) {
      if (!ctx.has_input(index)) fail("input ", index, " is missing. Export the model again.");
      require_same_dtype(ctx, index, 0);
      const Operand part = ctx.view(index);
      // As in ONNX Runtime, a part that adds nothing, such as a cache that has yet to be filled,
      // need only have the rank of the others.
      if (index > 0 && part.rank() == parts[0].rank()) {
        if (part.shape[axis] == 0) continue;
        if (parts[0].shape[axis] == 0) parts.clear();
      }
      if (parts.empty()) first = index;
      parts.push_back(part);
      Shape expected = parts[0].shape;
      if (part.rank() == expected.rank()) expected[axis] = part.shape[axis];
      if (part.shape != expected) {
        fail(ctx.input_name(first), " (shape ", parts[0].shape, ") and ", ctx.input_name(index),
             " (shape ", part.shape, ") may differ only along axis ", axis,
             ". Check the shapes fed against those the model expects.");
      }
    }
    ctx.set_output(0, concatenate(ctx, parts, axis));
  }

  void plan_gradient(PlanContext& /*ctx*/, const Gradients& gradients) const override {
    const Operand whole = gradients.of_output(0);
    const int axis = normalize_axis(axis_, whole.rank());
    int64_t start = 0;
    for (int index = 0; index < gradients.input_count(); ++index) {
      const int64_t size = gradients.input(index).shape[axis];
      if (size != 0) gradients.set(index, whole.sliced(axis, start, size));
      start += size;
    }
  }

  int follow_axis(const AxisQuery& query) const override {
    return keep_if(query.axis != query.first_input_axis(axis_), query.axis);
  }

  bool stream(StreamContext& ctx, const Node& node) const override {
    const int axis = normalize_axis(axis_, ctx.type(node.inputs[0]).shape.rank());
    const auto timed =
        std::ranges::find_if(node.inputs, [&](ValueId v) { return ctx.timing(v).has_frames(); });
    if (ctx.timing(*timed).at.axis != axis) return false;
    Timing time = ctx.plain_frames(node, static_cast<int>(timed - node.inputs.begin()));
    Node streamed = node;
    streamed.inputs.assign(node.inputs.begin(), timed);
    Node as_padding{.type = node.type, .inputs = {*timed}, .outputs = node.outputs};
    for (auto other = node.inputs.begin(); other != node.inputs.end(); ++other) {
      // With a delay, what follows the frames is read only once they have ended.
      const Timing::Kind kind = ctx.timing(*other).kind;
      const bool is_ending = ctx.delays() && other > timed && kind == Timing::Kind::kLatest;
      if (other != timed && kind != Timing::Kind::kFixed && !is_ending) {
        ctx.refuse(node, "it joins parts of the sequence along time");
      }
    }

    // What comes before the frames is padding, unless it is a history that the model carries.
    int64_t before = 0;
    bool is_carried = false;
    bool is_zero = true;
    for (const ValueId value : streamed.inputs) {
      before += ctx.type(value).shape[axis];
      is_carried = is_carried || ctx.timing(value).from_state;
      is_zero = is_zero && ctx.is_zero(value);
    }
    if (ctx.delays()) {
      as_padding.type = "Identity";
      ctx.set_reach(node, static_cast<int>(timed - node.inputs.begin()),
                    {.back = before, .ahead = -before, .unpadded = as_padding});
      ctx.emit(node);
      return true;
    }
    time.lead += before;
    ctx.set_frames(node, node.outputs[0], time);
    if (is_carried || before == 0) {
      ctx.emit(node);
      return true;
    }
    const ValueId initial =
        is_zero ? kNoValue : ctx.step().add_node("Concat", streamed.inputs, node.attributes);
    streamed.inputs.assign(timed, node.inputs.end());
    streamed.inputs[0] = ctx.with_history(as_padding, *timed, before, initial);
    ctx.emit(std::move(streamed));
    return true;
  }

 private:
  int64_t axis_;
};

class Split final : public Op {
 public:
  explicit Split(AttributeReader& attributes)
      : axis_(attributes.get<int64_t>("axis", 0)),
        sizes_(attributes, "split", 1, 13),
        last_may_be_short_(attributes.opset() >= 18) {
    if (attributes.opset() >= 18) stated_parts_ = attributes.find<int64_t>("num_outputs");
  }

  void plan(PlanContext& ctx) const override {
    const Operand data = ctx.view(0);
    const int axis = normalize_axis(axis_, data.rank());
    int64_t start = 0;
    int index = 0;
    for (const int64_t size : sizes(ctx, ctx.output_count(), data.shape[axis])) {
      ctx.set_output(index++, data.sliced(axis, start, size));
      start += size;
    }
  }

  void plan_gradient(PlanContext& ctx, const Gradients& gradients) const override {
    const Operand data = gradients.input(0);
    const int axis = normalize_axis(axis_, data.rank());
    std::vector<Operand> parts;
    for (const int64_t size : sizes(ctx, gradients.output_count(), data.shape[axis])) {
      const Operand part = gradients.of_output(static_cast<int>(parts.size()));
      parts.push_back(part ? part : ctx.full(0, data.dtype, data.sliced(axis, 0, size).shape));
    }
    gradients.set(0, concatenate(ctx, parts, axis));
  }

  int follow_axis(const AxisQuery& query) const override {
    return keep_if(query.keeps_size(), query.axis);
  }

  bool stream(StreamContext& ctx, const Node& node) const override {
    const int axis = normalize_axis(axis_, ctx.type(node.inputs[0]).shape.rank());
    if (ctx.time_axis(node, 0) != axis || node.outputs.size() == 1) return false;
    ctx.refuse(node, "it cuts the sequence into ", node.outputs.size(), " parts", kUnrolledLoops);
  }

 private:
  std::vector<int64_t> sizes(PlanContext& ctx, int parts, int64_t total) const {
    if (parts == 0 || stated_parts_.value_or(parts) != parts) {
      fail("the node has ", parts, " outputs for ", stated_parts_.value_or(1),
           " parts. Export the model again.");
    }
    auto sizes = sizes_.find(ctx, parts).value_or(std::vector<int64_t>{});
    if (sizes.empty()) {
      sizes.assign(parts, ceil_div(total, parts));
      if (last_may_be_short_) sizes.back() = total - (parts - 1) * sizes[0];
    }
    int64_t left = total;
    for (const int64_t size : sizes) left = size < 0 || left < 0 ? -1 : left - size;
    if (left != 0 || std::ssize(sizes) != parts) {
      fail("axis ", axis_, " of ", ctx.input_name(0), " (shape ", ctx.view(0).shape,
           ") does not split into ", parts, " parts of sizes ", sizes,
           ". Check the shapes fed against those the model expects.");
    }
    return sizes;
  }

  int64_t axis_;
  ListArgument sizes_;
  bool last_may_be_short_;
  std::optional<int64_t> stated_parts_;
};

struct TileOp final : Op {
  void plan(PlanContext& ctx) const override {
    Operand result = ctx.view(0);
    const Shape repeats = shape_input(ctx, 1);
    if (repeats.rank() != result.rank()) {
      fail("repeats is ", repeats, " but ", ctx.input_name(0), " has shape ", result.shape,
           ". Give one count per axis.");
    }
    for (int axis = repeats.rank() - 1; axis >= 0; --axis) {
      if (repeats[axis] == 1) continue;
      Shape shape = result.shape;
      const Shape copies = with_copies(shape, axis, repeats[axis]);
      shape[axis] *= repeats[axis];
      result = ctx.reshape(result.unsqueezed(axis).broadcast_to(copies), shape);
    }
    ctx.set_output(0, result);
  }

  void plan_gradient(PlanContext& ctx, const Gradients& gradients) const override {
    const Shape repeats = shape_input(ctx, 1);
    Operand sum = gradients.of_output(0);
    for (int axis = 0; axis < repeats.rank(); ++axis) {
      if (repeats[axis] == 1) continue;
      Shape shape = sum.shape;
      shape[axis] = gradients.input(0).shape[axis];
      sum = ctx.apply("ReduceSum",
                      {ctx.reshape(sum, with_copies(shape, axis, repeats[axis])),
                       ctx.constant(ints_tensor({axis}))},
                      {{"keepdims", int64_t{0}}});
    }
    gradients.set(0, sum);
  }

  int follow_axis(const AxisQuery& query) const override {
    return keep_if(query.keeps_size(), query.axis);
  }

 private:
  static Shape with_copies(Shape shape, int axis, int64_t copies) {
    shape.insert(axis, copies);
    shape.elements();
    return shape;
  }
};

}  // namespace

void add_concat_ops(OpTable& table) {
  using enum OpKind;
  using enum InputRole;
  table.push_back(moving_op<Concat>("Concat", kMove, {kSource}, 1, kAnyCount, kAllInputs));
  table.push_back(
      moving_op<Split>("Split", kView, {kSource, kSetting}, 1, 2, kFirstInput, kAnyCount));
  table.push_back(moving_op<TileOp>("Tile", kMove, {kSource, kRepeats}, 2, 2));
}

}  // namespace recurra
