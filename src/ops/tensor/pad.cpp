#include <algorithm>
#include <ranges>

#include "ops/arguments.h"
#include "ops/shapes.h"
#include "ops/stream_context.h"
#include "ops/tensor/registry.h"

namespace recurra {
namespace {

enum class Mode : std::uint8_t { kConstant, kEdge, kReflect, kWrap };

Mode read_mode(AttributeReader& attributes) {
  using enum Mode;
  return read_choice<Mode>(
      attributes, "mode",
      {{"constant", kConstant}, {"edge", kEdge}, {"reflect", kReflect}, {"wrap", kWrap}});
}

/// Where the elements that negative pads leave lie, in the input and in the output.
struct Frame {
  Shape output;
  Shape kept;
  Shape input_start;
  Shape output_start;

  Operand window(Operand whole, const Shape& start) const {
    for (int axis = 0; axis < kept.rank(); ++axis)
      whole = whole.sliced(axis, start[axis], kept[axis]);
    return whole;
  }
};

/// One piece of the border, and the part of the output that it repeats: absent for a constant, and
/// of size 1 along `axis` for an edge.
struct Border {
  Operand from;
  Operand to;
  int axis;
};

/// Pads one end of an axis. In `line`, `size` filled positions are followed by the border's.
void add_borders(std::vector<Border>& borders, Mode mode, const Operand& line, int axis,
                 int64_t size) {
  const int64_t end = line.shape[axis];
  int64_t filled = size;
  const auto extend = [&](const Operand& from, int64_t count) {
    borders.push_back({from, line.sliced(axis, filled, count), axis});
    filled += count;
  };
  if (filled == end) return;
  if (mode == Mode::kConstant) return extend({}, end - filled);
  if (size == 0) fail("axis ", axis, " has no elements to repeat. Pad it with a constant.");
  if (mode == Mode::kEdge || size == 1) return extend(line.sliced(axis, size - 1, 1), end - filled);
  if (mode == Mode::kReflect) {
    const int64_t count = std::min(end - filled, size - 1);
    extend(line.sliced(axis, size - 2, count, -1), count);
  }
  const int64_t period = mode == Mode::kWrap ? size : 2 * (size - 1);
  while (filled < end) {
    const int64_t whole_periods = filled / period * period;
    const int64_t count = std::min(end - filled, whole_periods);
    extend(line.sliced(axis, filled - whole_periods, count), count);
  }
}

/// The pieces of the border, in an order in which each repeats only what is filled already.
std::vector<Border> find_borders(Mode mode, const Frame& frame, const Operand& output) {
  std::vector<Border> borders;
  for (int axis = output.rank() - 1; axis >= 0; --axis) {
    Operand band = output;
    for (int outer = 0; outer < axis; ++outer) {
      band = band.sliced(outer, frame.output_start[outer], frame.kept[outer]);
    }
    const int64_t start = frame.output_start[axis];
    const int64_t size = frame.kept[axis];
    add_borders(borders, mode, band.sliced(axis, start, output.shape[axis] - start), axis, size);
    add_borders(borders, mode, band.sliced(axis, start + size - 1, start + size, -1), axis, size);
  }
  // Both ends are found running outwards; copies are faster where their target runs forwards.
  for (auto& [from, to, axis] : borders) {
    if (to.strides[axis] > 0) continue;
    to = to.sliced(axis, to.shape[axis] - 1, to.shape[axis], -1);
    if (from) from = from.sliced(axis, from.shape[axis] - 1, from.shape[axis], -1);
  }
  return borders;
}

class Pad final : public Op {
 public:
  explicit Pad(AttributeReader& attributes)
      : pads_(attributes, "pads", 1, 11),
        axes_(attributes, "axes", 3, 18),
        mode_(read_mode(attributes)),
        value_(attributes.opset() < 11 ? attributes.get<double>("value", 0) : 0) {}

  void plan(PlanContext& ctx) const override {
    const Frame frame = find_frame(ctx);
    const Operand kept = frame.window(ctx.view(0), frame.input_start);
    if (frame.output == frame.kept) return ctx.set_output(0, kept);
    const Operand result = ctx.output(0, kept.dtype, frame.output);
    if (result.elements() == 0) return;
    const Operand value = mode_ == Mode::kConstant ? fill_value(ctx) : Operand{};
    ctx.place(kept, frame.window(result, frame.output_start));
    for (const auto& [from, to, axis] : find_borders(mode_, frame, result)) {
      ctx.copy((from ? from : value).broadcast_to(to.shape), to);
    }
  }

  void plan_gradient(PlanContext& ctx, const Gradients& gradients) const override {
    const Frame frame = find_frame(ctx);
    Operand padded = gradients.of_output(0);
    if (padded.elements() == 0) return;
    if (mode_ != Mode::kConstant) {
      padded = ctx.mutable_copy(padded);
      const std::vector<Border> borders = find_borders(mode_, frame, padded);
      for (const auto& [from, to, axis] : std::views::reverse(borders)) {
        const Operand share = from.shape == to.shape
                                  ? to
                                  : ctx.apply("ReduceSum", {to, ctx.constant(ints_tensor({axis}))});
        ctx.copy(ctx.apply("Add", {from, share}), from);
      }
    } else if (gradients.wants(2) && gradients.input(2).elements() == 1) {
      const Operand border = ctx.allocate(padded.dtype, padded.shape);
      ctx.copy(padded, border);
      ctx.copy(ctx.full(0, padded.dtype, frame.kept), frame.window(border, frame.output_start));
      gradients.set(2, ctx.apply("ReduceSum", {border}));
    }
    const Operand kept = frame.window(padded, frame.output_start);
    const Shape shape = gradients.input(0).shape;
    if (frame.kept == shape) return gradients.set(0, kept);
    const Operand result = ctx.zeros(kept.dtype, shape);
    ctx.copy(kept, frame.window(result, frame.input_start));
    gradients.set(0, result);
  }

  int follow_axis(const AxisQuery& query) const override {
    if (!query.keeps_size()) return kMixedAxis;
    const auto pads = pads_.constant(query.node);
    const auto axes = axes_.constant(query.node);
    if (!pads || !axes) return query.axis;
    const int index = find_axis(*axes, std::ssize(*pads) / 2, query.axis, query.from().rank());
    return keep_if(index < 0 || (*pads)[index] == 0, query.axis);
  }

  // What is padded before the first frame becomes a history.
  bool stream(StreamContext& ctx, const Node& node) const override {
    if (ctx.time_axis(node, 0) < 0) return false;
    const bool follows_length = ctx.delays() && ctx.follows_length(node, pads_.input());
    std::vector<int64_t> pads =
        follows_length ? to_ints(ctx.probes()[0].values[node.inputs[1]]) : pads_.fixed(ctx, node);
    const ValueId x = node.inputs[0];
    const int64_t count = std::ssize(pads) / 2;
    const int index =
        find_axis(axes_.fixed(ctx, node), count, ctx.time_axis(node, 0), ctx.type(x).shape.rank());
    if (index < 0 || (!follows_length && pads[index] == 0 && pads[count + index] == 0))
      return false;
    if (ctx.delays()) {
      delay(ctx, node, std::move(pads), index, follows_length);
      return true;
    }
    Timing time = ctx.plain_frames(node, 0);
    ctx.require_fixed(node, 1);
    const int64_t history = std::max<int64_t>(pads[index], 0);
    time.lead += pads[index];
    ctx.set_frames(node, node.outputs[0], time);

    ValueId initial = node.input(2);
    if (mode_ == Mode::kEdge) {
      initial = ctx.slice(x, time.at.axis, 0, 1);
    } else if (mode_ != Mode::kConstant && history > 0) {
      ctx.refuse_look_ahead(node, "its mode pads the start with later frames, and so looks ahead");
    } else if (value_ != 0) {
      initial = ctx.scalar(value_, ctx.type(x).dtype);
    }
    Node streamed = node;
    streamed.inputs[0] = ctx.with_history(node, x, history, initial);
    pads[index] -= history;
    if (std::ranges::all_of(pads, [](int64_t pad) { return pad == 0; })) {
      streamed = {.type = "Identity", .inputs = {streamed.inputs[0]}, .outputs = node.outputs};
    } else {
      pads_.replace(ctx.step(), streamed, pads);
    }
    ctx.emit(std::move(streamed));
    return true;
  }

 private:
  /// Pads that follow the length, as to a multiple of a stride, become ample ones that a cap cuts.
  void delay(StreamContext& ctx, const Node& node, std::vector<int64_t> pads, int index,
             bool follows_length) const {
    if (mode_ == Mode::kWrap) ctx.refuse(node, "its mode pads each end with the other");
    ctx.require_fixed(node, 2);
    const std::size_t end = pads.size() / 2 + index;
    const int64_t before = pads[index];
    Reach reach{.back = before, .ahead = std::max<int64_t>(-pads[end], 0) - before};
    if (follows_length) {
      pads[end] = std::max<int64_t>(pads[end], 0) + ctx.timing(node.inputs[0]).rate;
      reach.is_capped = true;
      reach.holds_for = [pads, end, value = node.inputs[1]](const Probe& probe) {
        std::vector<int64_t> own = to_ints(probe.values[value]);
        own.at(end) = std::max(own.at(end), pads[end]);
        return own == pads;
      };
      if (!std::ranges::all_of(ctx.probes(), reach.holds_for))
        throw SizeDependentError(ctx.refusal(node, "its pads depend on the sequence's length"));
    }
    const int64_t after = pads[end];
    const auto repeated = [&](int64_t pad) {
      return mode_ == Mode::kReflect ? std::max<int64_t>(pad, 0) + 1 : mode_ == Mode::kEdge ? 1 : 0;
    };
    const int64_t cut = std::max<int64_t>(-before, 0) + std::max<int64_t>(-after, 0);
    reach.fewest_first = repeated(before) + cut;
    reach.fewest_last = repeated(after) + cut;
    Node padded = node;
    pads_.replace(ctx.step(), padded, pads);
    if (before >= 0 && after >= 0 && reach.ahead == -before) {
      pads[index] = pads[end] = 0;
      pads_.replace(ctx.step(), reach.unpadded.emplace(node), pads);
    }
    ctx.set_reach(node, 0, std::move(reach));
    ctx.emit(std::move(padded));
  }

  Frame find_frame(PlanContext& ctx) const {
    const Shape shape = ctx.view(0).shape;
    const std::vector<int64_t> pads = pads_.require(ctx, int64_t{2} * Shape::kMaxRank);
    Frame frame{.output = shape, .kept = shape};
    Shape axes;
    for (int axis = 0; axis < shape.rank(); ++axis) {
      axes.push_back(axis);
      frame.input_start.push_back(0);
      frame.output_start.push_back(0);
    }
    if (const auto given = axes_.find(ctx)) axes = normalize_axes(*given, shape.rank());
    if (std::ssize(pads) != int64_t{2} * axes.rank()) {
      fail("pads is ", pads, " for ", axes.rank(), " axes. Give a start and an end for each.");
    }
    constexpr int64_t kLargestPad = int64_t{1} << 56;
    for (int i = 0; i < axes.rank(); ++i) {
      const int64_t axis = axes[i];
      const int64_t before = pads[i];
      const int64_t after = pads[i + axes.rank()];
      if (std::min(before, after) < -kLargestPad || std::max(before, after) > kLargestPad ||
          shape[axis] + before + after < 0) {
        fail("pads ", pads, " do not fit shape ", shape, ". Check the sizes that made them.");
      }
      frame.output[axis] += before + after;
      frame.input_start[axis] = std::max<int64_t>(-before, 0);
      frame.kept[axis] =
          std::max<int64_t>(shape[axis] - frame.input_start[axis] + std::min<int64_t>(after, 0), 0);
      frame.output_start[axis] = std::clamp<int64_t>(before, 0, frame.output[axis]);
    }
    return frame;
  }

  Operand fill_value(PlanContext& ctx) const {
    // Some exporters give an empty tensor for no value.
    if (!ctx.has_input(2) || ctx.view(2).elements() == 0)
      return ctx.scalar(value_, ctx.view(0).dtype);
    require_same_dtype(ctx, 2, 0);
    return scalar_view(ctx, 2);
  }

  ListArgument pads_;
  ListArgument axes_;
  Mode mode_;
  double value_;
};

}  // namespace

void add_pad_ops(OpTable& table) {
  using enum InputRole;
  table.push_back(
      moving_op<Pad>("Pad", OpKind::kMove, {kSource, kSetting, kSource, kSetting}, 1, 4, 0b101));
}

}  // namespace recurra
