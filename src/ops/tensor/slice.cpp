#include "ops/tensor/slice.h"

#include <algorithm>
#include <array>
#include <cstdlib>

#include "kernels/copy.h"
#include "ops/arguments.h"
#include "ops/shapes.h"
#include "ops/tensor/registry.h"
#include "ops/tensor/time_bounds.h"

namespace recurra {
namespace {

Operand slice_axis(const Operand& data, int64_t axis, int64_t start, int64_t end, int64_t step) {
  if (step == 0) fail("the step along axis ", axis, " is 0. Give another step.");
  const int64_t size = data.shape[axis];
  if (size == 0) return data;
  // A longer step takes one element all the same, and might overflow.
  step = std::clamp(step, -size, size);
  if (start < 0) start += size;
  if (end < 0) end += size;
  start = std::clamp<int64_t>(start, 0, step > 0 ? size : size - 1);
  end = step > 0 ? std::clamp<int64_t>(end, 0, size) : std::clamp<int64_t>(end, -1, size - 1);
  const int64_t length = std::max<int64_t>(step > 0 ? end - start : start - end, 0);
  return data.sliced(axis, start, ceil_div(length, std::abs(step)), step);
}

// A slice whose bounds on other axes follow the length would move as the chunks do.
void require_steady_bounds(StreamContext& ctx, const Node& node, int time_index) {
  const std::span<const Probe> probes = ctx.probes();
  for (const ValueId value : {node.input(1), node.input(2)}) {
    if (ctx.timing(value).kind == Timing::Kind::kFixed) continue;
    const auto others = [&](const Probe& probe) {
      std::vector<int64_t> bounds = to_ints(probe.values[value]);
      bounds.at(time_index) = 0;
      return bounds;
    };
    if (std::ranges::any_of(probes,
                            [&](const Probe& p) { return others(p) != others(probes[0]); })) {
      ctx.refuse(node, "what it takes depends on the sequence's length");
    }
  }
}

class Slice final : public Op {
 public:
  explicit Slice(AttributeReader& attributes)
      : starts_(attributes, "starts", 1, 10),
        ends_(attributes, "ends", 2, 10),
        axes_(attributes, "axes", 3, 10),
        steps_(attributes, "steps", 4, 10) {}

  void plan(PlanContext& ctx) const override {
    if (moves_with_data(ctx)) {
      plan_moving(ctx);
    } else {
      ctx.set_output(0, slice(ctx.view(0), bounds(ctx)));
    }
  }

  void plan_gradient(PlanContext& ctx, const Gradients& gradients) const override {
    const SliceBounds taken = bounds(ctx);
    const Operand data = gradients.input(0);
    Operand part = gradients.of_output(0);
    const Operand earlier = gradients.of_output(kEarlierGradients);
    if (!part) return gradients.set(0, earlier);
    if (earlier) part = ctx.apply("Add", {slice(earlier, taken), part});
    const Operand result = part.shape == data.shape ? ctx.allocate(data.dtype, data.shape)
                           : earlier                ? ctx.mutable_copy(earlier)
                                                    : ctx.zeros(data.dtype, data.shape);
    ctx.copy(part, slice(result, taken));
    gradients.set(0, result);
  }

  int follow_axis(const AxisQuery& query) const override {
    if (!query.keeps_size()) return kMixedAxis;
    const auto axes = axes_.constant(query.node);
    const auto steps = steps_.constant(query.node);
    if (!axes || !steps) return query.axis;
    const int index = find_axis(*axes, std::ssize(*steps), query.axis, query.from().rank());
    const bool reverses = index >= 0 && index < std::ssize(*steps) && (*steps)[index] < 0;
    return keep_if(!reverses || query.from()[query.axis] == 1, query.axis);
  }

  bool stream(StreamContext& ctx, const Node& node) const override {
    const int index = time_index(ctx, node);
    if (index < 0) return false;
    Timing time = ctx.plain_frames(node, 0);
    if (ctx.delays() && delay(ctx, node, index)) return true;
    if (const auto steps = steps_.fixed(ctx, node); !steps.empty() && steps[index] != 1) {
      if (steps[index] < 0) ctx.refuse_look_ahead(node, "it reverses time, and so looks ahead");
      ctx.refuse(node, "it skips frames");
    }
    const auto bound = [&](const ListArgument& list) {
      return list.input() < 0 ? constant_bound(list.fixed(ctx, node)[index])
                              : read_bound(ctx, node, list.input(), index);
    };
    const TimeBound start = bound(starts_);
    const TimeBound end = bound(ends_);
    require_steady_bounds(ctx, node, index);
    if (!start.from_end && start.offset == 0 && !end.from_end && end.offset == 1) {
      emit_first(ctx, node);
      return true;
    }
    if (!start.from_end && start.offset > time.lead && time.trail == 0)
      ctx.refuse(node, "it starts at frame ", start.offset - time.lead, " of the sequence");
    // With one probe the length is fixed, and either way of counting says the same.
    if (!end.from_end && ctx.probes().size() > 1)
      ctx.refuse(node, "it takes the sequence's first ", end.offset, " frames");
    if (start.from_end) {
      emit_latest(ctx, node, start.offset, end.offset);
      return true;
    }
    time.lead -= start.offset;
    ctx.set_frames(node, node.outputs[0], time);
    ctx.emit(node);
    return true;
  }

  // The end is then counted from the sequence's end.
  void open_length(StreamContext& ctx, Graph& graph, Node& node) const override {
    const int index = time_index(ctx, node);
    if (index < 0) return;
    std::vector<int64_t> ends = ends_.fixed(ctx, node);
    if (ends[index] < 0) return;
    const int64_t frames = ctx.timing(node.inputs[0]).frames(ctx.probes()[0]);
    // A later end is not the export's length, but a cap of the model's own.
    if (ends[index] > frames && ends[index] < kLongestCap) return;
    ends[index] = ends[index] < frames ? ends[index] - frames : INT32_MAX;
    ends_.replace(graph, node, ends,
                  ends_.input() < 0 ? DType::kInt64 : ctx.type(node.inputs[ends_.input()]).dtype);
  }

 private:
  /// False unless it goes forwards from a fixed frame to near the end. An end that follows the
  /// length is left to a cap.
  bool delay(StreamContext& ctx, const Node& node, int index) const {
    const std::vector<int64_t> steps = steps_.fixed(ctx, node);
    const int64_t step = steps.empty() ? 1 : steps[index];
    const bool start_follows = ctx.follows_length(node, starts_.input());
    const bool end_follows = ctx.follows_length(node, ends_.input());
    const auto first_list = [&](const ListArgument& list, bool follows) {
      return follows ? to_ints(ctx.probes()[0].values[node.inputs[list.input()]])
                     : list.fixed(ctx, node);
    };
    std::vector<int64_t> starts = first_list(starts_, start_follows);
    std::vector<int64_t> ends = first_list(ends_, end_follows);
    const auto start_in = [index, x = node.inputs[0], axis = ctx.time_axis(node, 0),
                           value = node.input(1)](const Probe& probe) {
      const int64_t start = to_ints(probe.values[value]).at(index);
      return start < 0 ? start + probe.types[x].shape[axis] : start;
    };
    const int64_t start = start_follows ? start_in(ctx.probes()[0]) : starts[index];
    const TimeBound end = constant_bound(end_follows ? kEndOfAnySequence : ends[index]);
    const bool is_one_export =
        ctx.probes().size() == 1 && ctx.type(node.outputs[0]).shape[ctx.time_axis(node, 0)] > 1;
    if (step < 1 || step >= kLongestCap || start < 0 || start >= kLongestCap ||
        end.offset >= kLongestCap || !(end.from_end || is_one_export)) {
      return false;
    }
    Reach reach{.down = step, .back = -start, .ahead = start + end.offset};
    reach.is_capped = end_follows;
    if (start_follows) {
      reach.holds_for = [=](const Probe& probe) { return start_in(probe) == start; };
      if (!std::ranges::all_of(ctx.probes(), reach.holds_for)) return false;
    }
    require_steady_bounds(ctx, node, index);
    starts[index] = start;
    if (end_follows) ends[index] = INT64_MAX;
    Node fixed = node;
    starts_.replace(ctx.step(), fixed, starts);
    ends_.replace(ctx.step(), fixed, ends);
    ctx.set_reach(node, 0, std::move(reach));
    ctx.emit(std::move(fixed));
    return true;
  }

  /// The place of the time axis in the lists, or -1.
  int time_index(StreamContext& ctx, const Node& node) const {
    const int axis = ctx.time_axis(node, 0);
    if (axis < 0) return -1;
    const int64_t count = starts_.input() < 0 ? std::ssize(starts_.fixed(ctx, node))
                                              : ctx.type(node.inputs[1]).shape.elements();
    return find_axis(axes_.fixed(ctx, node), count, axis, ctx.type(node.inputs[0]).shape.rank());
  }

  SliceBounds bounds(PlanContext& ctx) const {
    const auto optional = [&](const ListArgument& list) {
      return Shape(list.find(ctx).value_or(std::vector<int64_t>{}));
    };
    return {Shape(starts_.require(ctx)), Shape(ends_.require(ctx)), optional(axes_),
            optional(steps_)};
  }

  static bool moves_with_data(PlanContext& ctx) {
    if (!ctx.has_input(1) || !ctx.has_input(2)) return false;
    return !ctx.is_known(ctx.view(1)) || !ctx.is_known(ctx.view(2));
  }

  /// A window that moves, as in a loop, gets one plan per shape rather than one per position.
  static void plan_moving(PlanContext& ctx) {
    std::vector<Operand> reads{ctx.view(0)};
    std::array<int64_t, 4> lengths{};
    for (int list = 0; list < 4; ++list) {
      reads.push_back(ctx.has_input(list + 1) ? index_input(ctx, list + 1) : Operand{});
      if (reads.back()) lengths[list] = reads.back().elements();
    }
    ctx.dynamic_step(
        reads, [data = reads[0], lengths](const StepArgs& args, std::span<ReusedTensor> outputs) {
          SliceBounds bounds;
          for (int list = 0; list < 4; ++list) {
            bounds[list] = Shape(std::span(args.in<int64_t>(list + 1), lengths[list]));
          }
          const Operand part = slice(data, bounds);
          void* result = outputs[0].reset({part.dtype, part.shape});
          if (part.elements() == 0) return;
          const int64_t bytes = size_of(part.dtype);
          const StridedCopy copy(part.shape, part.strides, dense_strides(part.shape), bytes);
          copy(args.in<char>(0) + (part.offset - data.offset) * bytes, result);
        });
  }

  ListArgument starts_;
  ListArgument ends_;
  ListArgument axes_;
  ListArgument steps_;
};

}  // namespace

Operand slice(Operand data, const SliceBounds& bounds) {
  const auto& [starts, ends, given_axes, steps] = bounds;
  const int count = starts.rank();
  if (ends.rank() != count || (given_axes.rank() != 0 && given_axes.rank() != count) ||
      (steps.rank() != 0 && steps.rank() != count)) {
    fail("starts ", starts, ", ends ", ends, ", axes ", given_axes, " and steps ", steps,
         " differ in length. Give one of each per axis.");
  }
  Shape axes = given_axes;
  while (axes.rank() < count) axes.push_back(axes.rank());
  axes = normalize_axes(axes, data.rank());
  for (int i = 0; i < count; ++i) {
    data = slice_axis(data, axes[i], starts[i], ends[i], steps.rank() == 0 ? 1 : steps[i]);
  }
  return data;
}

void add_slice_ops(OpTable& table) {
  using enum InputRole;
  table.push_back(moving_op<Slice>("Slice", OpKind::kView, {kSource, kSetting}, 1, 5));
  table.back().chains_gradient = true;
}

}  // namespace recurra
