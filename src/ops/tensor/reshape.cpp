// Ops that give the same elements, in the same order, another shape.

#include <algorithm>

#include "ops/arguments.h"
#include "ops/shapes.h"
#include "ops/stream_context.h"
#include "ops/tensor/registry.h"

namespace recurra {
namespace {

struct Restoring : Op {
  // `set` restores the input's shape, and sums over what was broadcast.
  void plan_gradient(PlanContext& /*ctx*/, const Gradients& gradients) const final {
    gradients.set(0, gradients.of_output(0));
  }
};

class Reshaping : public Restoring {
 public:
  // An axis of one position leaves no mark on a reshape.
  int follow_axis(const AxisQuery& query) const override {
    const int64_t size = query.from()[query.axis];
    if (query.input != 0 || size < 2) return kUntracedAxis;
    const auto at = reshaped_position(query.from(), query.to(), {query.axis}, size);
    return at && query.to()[at->axis] == size ? at->axis : kMixedAxis;
  }

  // Time may be merged with other axes, and come apart from them again.
  bool stream(StreamContext& ctx, const Node& node) const final {
    if (ctx.time_axis(node, 0) < 0) return false;
    ctx.require_frames_alone(node);
    if (ctx.delays() && regroup(ctx, node)) return true;
    const ValueId from = node.inputs[0];
    const ValueId to = node.outputs[0];
    Timing time = ctx.timing(from);
    std::optional<AxisPosition> first;
    for (const Probe& probe : ctx.probes()) {
      const auto at = time.frames(probe) < 2
                          ? std::nullopt
                          : reshaped_position(probe.types[from].shape, probe.types[to].shape,
                                              time.at, time.frames(probe));
      if (!at || (first && at != first)) {
        ctx.refuse(node, "it mixes time with other axes, making ", probe.types[to].shape, " of ",
                   probe.types[from].shape);
      }
      first = at;
    }
    time.at = first.value();
    ctx.set_timing(to, time);
    ctx.emit(for_chunks(ctx, node));
    return true;
  }

 protected:
  /// The output's shape, with its time axis open.
  static std::vector<int64_t> open_shape(const StreamContext& ctx, const Node& node) {
    const Shape shape =
        resized(ctx.type(node.outputs[0]).shape, ctx.timing(node.outputs[0]).at.axis, -1);
    return {shape.begin(), shape.end()};
  }

 private:
  /// For a reshape that stacks neighbouring frames into one, or takes each apart into several.
  static bool regroup(StreamContext& ctx, const Node& node) {
    const Timing& time = ctx.timing(node.inputs[0]);
    const Shape& from = ctx.type(node.inputs[0]).shape;
    const Shape& to = ctx.type(node.outputs[0]).shape;
    const int64_t frames = from[time.at.axis];
    if (time.is_uniform || frames != time.frames(ctx.probes()[0]) || to.elements() == 0)
      return false;
    const int64_t outer = sub_shape(from, 0, time.at.axis).elements();
    for (int axis = 0; axis < to.rank(); ++axis) {
      const int64_t size = to[axis];
      if (size == 1 || sub_shape(to, 0, axis).elements() != outer) continue;
      if (size == frames || (size % frames != 0 && frames % size != 0)) return false;
      const int64_t up = std::max<int64_t>(size / frames, 1);
      const int64_t down = std::max<int64_t>(frames / size, 1);
      ctx.set_reach(node, 0, {.up = up, .down = down, .back = up - 1, .ahead = down - 1}, axis);
      ctx.emit({.type = "Reshape",
                .inputs = {node.inputs[0], ctx.ints(open_shape(ctx, node))},
                .outputs = node.outputs,
                .name = node.name});
      return true;
    }
    return false;
  }

  virtual Node for_chunks(StreamContext& /*ctx*/, const Node& node) const { return node; }
};

struct Identity final : Restoring {
  void plan(PlanContext& ctx) const override { ctx.set_output(0, ctx.view(0)); }

  int follow_axis(const AxisQuery& query) const override { return query.axis; }
};

class Reshape final : public Reshaping {
 public:
  explicit Reshape(AttributeReader& attributes)
      : shape_(attributes, "shape", 1, 5),
        allow_zero_(attributes.opset() >= 14 && attributes.flag("allowzero")) {}

  void plan(PlanContext& ctx) const override {
    const Operand data = ctx.view(0);
    const Shape asked(shape_.require(ctx));
    Shape shape = asked;
    int open_axis = -1;
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (shape[axis] == 0 && !allow_zero_) {
        if (axis >= data.rank()) {
          fail("the 0 at axis ", axis, " of shape ", asked, " copies a size that ", data.shape,
               " lacks. Set allowzero to ask for an empty axis.");
        }
        shape[axis] = data.shape[axis];
      } else if (shape[axis] == -1) {
        if (open_axis >= 0) fail("shape ", asked, " has more than one -1. Leave one size open.");
        open_axis = axis;
        shape[axis] = 1;
      }
    }
    if (open_axis >= 0) shape[open_axis] = open_size(data.shape, shape);
    if (shape.elements() != data.elements()) {
      fail("cannot reshape ", ctx.input_name(0), " from ", data.shape, " to ", asked,
           ": the numbers of elements differ. Feed the shapes that the model was exported for, or "
           "export it again with dynamic axes.");
    }
    ctx.set_output(0, ctx.reshape(data, shape));
  }

  void open_length(StreamContext& ctx, Graph& graph, Node& node) const override {
    shape_.replace(graph, node, open_shape(ctx, node));
    node.attributes.erase("allowzero");
  }

 private:
  /// Where both shapes are empty, the other axes still tell the size.
  static int64_t open_size(Shape from, Shape rest) {
    if (rest.elements() == 0) {
      std::ranges::replace(from, 0, 1);
      std::ranges::replace(rest, 0, 1);
    }
    return from.elements() / rest.elements();
  }

  ListArgument shape_;
  bool allow_zero_;
};

class Flatten final : public Reshaping {
 public:
  explicit Flatten(AttributeReader& attributes) : axis_(attributes.get<int64_t>("axis", 1)) {}

  void plan(PlanContext& ctx) const override {
    const Operand data = ctx.view(0);
    const int rank = data.rank();
    const int axis = axis_ == rank ? rank : normalize_axis(axis_, rank);
    ctx.set_output(0, ctx.reshape(data, {sub_shape(data.shape, 0, axis).elements(),
                                         sub_shape(data.shape, axis, rank).elements()}));
  }

 private:
  int64_t axis_;
};

class Squeeze final : public Reshaping {
 public:
  explicit Squeeze(AttributeReader& attributes) : axes_(attributes, "axes", 1, 13) {}

  void plan(PlanContext& ctx) const override {
    const Operand data = ctx.view(0);
    // ONNX Runtime takes an empty list for none at all, and lets an axis come twice.
    auto axes = axes_.find(ctx).value_or(std::vector<int64_t>{});
    for (int64_t& axis : axes) axis = normalize_axis(axis, data.rank());
    Operand result = data;
    for (int axis = data.rank() - 1; axis >= 0; --axis) {
      if (axes.empty() ? data.shape[axis] != 1 : std::ranges::count(axes, axis) == 0) continue;
      if (data.shape[axis] != 1) {
        fail("axis ", axis, " of ", ctx.input_name(0), " (shape ", data.shape,
             ") is not of size 1. Check the shapes fed against those the model expects.");
      }
      result = result.indexed(axis, 0);
    }
    ctx.set_output(0, result);
  }

 private:
  // Without axes, it would drop the time axis of a chunk of one frame.
  Node for_chunks(StreamContext& ctx, const Node& node) const override {
    if (!axes_.fixed(ctx, node).empty()) return node;
    ctx.result().is_specialised = true;
    return {.type = "Reshape",
            .inputs = {node.inputs[0], ctx.ints(open_shape(ctx, node))},
            .outputs = node.outputs};
  }

  ListArgument axes_;
};

class Unsqueeze final : public Reshaping {
 public:
  explicit Unsqueeze(AttributeReader& attributes) : axes_(attributes, "axes", 1, 13) {}

  void plan(PlanContext& ctx) const override {
    Operand result = ctx.view(0);
    const Shape given(axes_.require(ctx));
    Shape axes = normalize_axes(given, result.rank() + given.rank());
    std::ranges::sort(axes);
    for (const int64_t axis : axes) result = result.unsqueezed(axis);
    ctx.set_output(0, result);
  }

 private:
  ListArgument axes_;
};

struct Expand final : Restoring {
  void plan(PlanContext& ctx) const override {
    const Operand data = ctx.view(0);
    const Shape shape = broadcast_shapes(data.shape, shape_input(ctx, 1));
    shape.elements();
    ctx.set_output(0, data.broadcast_to(shape));
  }

  int follow_axis(const AxisQuery& query) const override {
    return keep_if(query.input == 0, query.broadcast());
  }
};

}  // namespace

void add_reshape_ops(OpTable& table) {
  using enum OpKind;
  using enum InputRole;
  table.push_back(moving_op<Identity>("Identity", kView, {kSource}, 1, 1));
  table.push_back(moving_op<Reshape>("Reshape", kReshape, {kSource, kNewShape}, 1, 2));
  table.push_back(moving_op<Flatten>("Flatten", kReshape, {kSource}, 1, 1));
  table.push_back(moving_op<Squeeze>("Squeeze", kReshape, {kSource, kSetting}, 1, 2));
  table.push_back(moving_op<Unsqueeze>("Unsqueeze", kReshape, {kSource, kSetting}, 1, 2));
  table.push_back(moving_op<Expand>("Expand", kView, {kSource, kRepeats}, 2, 2));
}

}  // namespace recurra
