// Ops on lists of tensors. A list is its elements stacked along a new first axis; one that has
// never had an element has the shape [0].

#include <algorithm>

#include "ops/arguments.h"
#include "ops/shapes.h"
#include "ops/stream_context.h"
#include "ops/table.h"
#include "ops/tensor/registry.h"

namespace recurra {
namespace {

bool is_new_list(const Shape& shape) { return shape == Shape{0}; }

/// Concat, where a new list fits any other part.
class JoinLists final : public Op {
 public:
  explicit JoinLists(AttributeReader& attributes) : axis_(attributes.get<int64_t>("axis", 0)) {}

  void plan(PlanContext& ctx) const override {
    std::vector<Operand> parts;
    for (int index = 0; index < ctx.input_count(); ++index) {
      const Operand part = ctx.view(index);
      if (!part) fail("input ", index, " is missing. Export the model again.");
      if (is_new_list(part.shape)) continue;
      if (!parts.empty() && frame_of(part.shape) != frame_of(parts[0].shape)) {
        fail("it puts together tensors of shapes ", frame_of(parts[0].shape), " and ",
             frame_of(part.shape), ". Give all the tensors of a list one shape.");
      }
      parts.push_back(part);
    }
    ctx.set_output(0, parts.empty() ? ctx.view(0) : ctx.apply("Concat", parts, {{"axis", axis_}}));
  }

  void plan_gradient(PlanContext& /*ctx*/, const Gradients& gradients) const override {
    const Operand whole = gradients.of_output(0);
    int64_t start = 0;
    for (int index = 0; index < gradients.input_count(); ++index) {
      const Shape shape = gradients.input(index).shape;
      if (is_new_list(shape)) continue;
      const int axis = normalize_axis(axis_, shape.rank());
      gradients.set(index, whole.sliced(axis, start, shape[axis]));
      start += shape[axis];
    }
  }

  int follow_axis(const AxisQuery& query) const override {
    return keep_if(query.axis != normalize_axis(axis_, query.to().rank()), query.axis);
  }

  bool stream(StreamContext& ctx, const Node& node) const override {
    Node concat{.type = "Concat", .outputs = node.outputs, .attributes = {{"axis", axis_}}};
    concat.name = node.name;
    concat.replaced_type = node.replaced_type;
    for (const ValueId value : node.inputs) {
      if (!is_new_list(ctx.type(value).shape)) concat.inputs.push_back(value);
    }
    return !concat.inputs.empty() && make_op(concat)->stream(ctx, concat);
  }

 private:
  Shape frame_of(Shape shape) const {
    shape.erase(normalize_axis(axis_, shape.rank()));
    return shape;
  }

  int64_t axis_;
};

/// Concatenates a list's elements along `axis`, or with `new_axis` stacks them there.
class JoinFrames final : public Op {
 public:
  explicit JoinFrames(AttributeReader& attributes)
      : axis_(attributes.require<int64_t>("axis")), is_new_axis_(attributes.flag("new_axis")) {}

  void plan(PlanContext& ctx) const override {
    require_rank(ctx, 0, 1);
    const Operand list = ctx.view(0);
    if (is_new_list(list.shape)) return ctx.set_output(0, list);
    const int axis = axis_in(list.shape);
    const Operand moved = move_axis(list, 0, axis);
    Shape shape = moved.shape;
    if (!is_new_axis_) {
      shape[axis] = sub_shape(shape, axis, axis + 2).elements();
      shape.erase(axis + 1);
    }
    ctx.set_output(0, ctx.reshape(moved, shape));
  }

  void plan_gradient(PlanContext& ctx, const Gradients& gradients) const override {
    const Operand list = gradients.input(0);
    if (is_new_list(list.shape)) return;
    const int axis = axis_in(list.shape);
    const Operand moved = ctx.reshape(gradients.of_output(0), move_axis(list, 0, axis).shape);
    gradients.set(0, move_axis(moved, axis, 0));
  }

  int follow_axis(const AxisQuery& query) const override {
    if (is_new_list(query.from())) return kUntracedAxis;
    const int axis = axis_in(query.from());
    if (is_new_axis_) return query.axis == 0 ? axis : query.axis - (query.axis <= axis ? 1 : 0);
    if (query.axis == 0) return keep_if(query.from()[axis + 1] == 1, axis);
    return keep_if(query.axis != axis + 1, query.axis - 1);
  }

  bool stream(StreamContext& ctx, const Node& node) const override {
    const Shape& list = ctx.type(node.inputs[0]).shape;
    if (is_new_axis_ || ctx.time_axis(node, 0) != 0 || is_new_list(list)) return false;
    Timing time = ctx.exact_frames(node, 0);
    time.at.axis = axis_in(list);
    time.rate *= list[time.at.axis + 1];
    ctx.set_frames(node, node.outputs[0], time);
    ctx.emit(node);
    return true;
  }

 private:
  int axis_in(const Shape& list) const {
    return normalize_axis(axis_, list.rank() - (is_new_axis_ ? 0 : 1));
  }

  int64_t axis_;
  bool is_new_axis_;
};

/// ONNX's SplitToSequence, for parts of one size.
class SplitFrames final : public Op {
 public:
  explicit SplitFrames(AttributeReader& attributes)
      : axis_(attributes.get<int64_t>("axis", 0)), keeps_axis_(attributes.flag("keepdims", true)) {}

  void plan(PlanContext& ctx) const override {
    const Operand data = ctx.view(0);
    const int axis = normalize_axis(axis_, data.rank());
    Shape shape = data.shape;
    const int64_t width = ctx.has_input(1) ? part_width(ctx, shape[axis]) : 1;
    // PyTorch's `unbind` gives the width 1, where the standard would then ignore `keepdims`.
    if (keeps_axis_ || width != 1 || ctx.view(1).rank() > 0) {
      shape[axis] /= width;
      shape.insert(axis + 1, width);
    }
    ctx.set_output(0, move_axis(ctx.reshape(data, shape), axis, 0));
  }

  void plan_gradient(PlanContext& ctx, const Gradients& gradients) const override {
    const Shape shape = gradients.input(0).shape;
    const Operand moved = move_axis(gradients.of_output(0), 0, normalize_axis(axis_, shape.rank()));
    gradients.set(0, ctx.reshape(moved, shape));
  }

  int follow_axis(const AxisQuery& query) const override {
    if (query.input != 0) return kMixedAxis;
    const int axis = query.first_input_axis(axis_);
    if (query.axis == axis) return keep_if(query.to()[0] == query.from()[axis], 0);
    return query.axis < axis ? query.axis + 1 : query.broadcast();
  }

 private:
  static int64_t part_width(PlanContext& ctx, int64_t size) {
    const bool lists_all = integer_view(ctx, 1).rank() > 0;
    const std::vector<int64_t> sizes = ctx.ints(1);
    const int64_t width = sizes.empty() ? 1 : sizes[0];
    if (width <= 0 || size % width != 0 || (lists_all && size / width != std::ssize(sizes)) ||
        std::ranges::count(sizes, width) != std::ssize(sizes)) {
      fail("it cuts an axis of size ", size, " into parts of ", lists_all ? "sizes " : "size ",
           sizes, ". Give all the tensors of a list one shape.");
    }
    return width;
  }

  int64_t axis_;
  bool keeps_axis_;
};

}  // namespace

void add_list_ops(OpTable& table) {
  using enum OpKind;
  using enum InputRole;
  for (OpDef row : {moving_op<JoinLists>("JoinLists", kMove, {kSource}, 1, kAnyCount, kAllInputs),
                    moving_op<JoinFrames>("JoinFrames", kMove, {kSource}, 1, 1),
                    moving_op<SplitFrames>("SplitFrames", kView, {kSource, kSetting}, 1, 2)}) {
    row.internal = true;
    table.push_back(row);
  }
}

}  // namespace recurra
