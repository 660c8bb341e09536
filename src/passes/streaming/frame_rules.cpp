#include "passes/streaming/frame_rules.h"

#include <algorithm>

#include "ops/table.h"
#include "passes/axis_trail.h"
#include "passes/node_kind.h"

namespace recurra {
namespace {

using Kind = Timing::Kind;

// The axes whose sizes differ between the probes.
std::vector<int> varying_axes(const StreamContext& ctx, const Node& node, ValueId value) {
  const Shape& first = ctx.type(value).shape;
  std::vector<int> axes;
  for (int axis = 0; axis < Shape::kMaxRank; ++axis) {
    const auto differs = [&](const Probe& probe) {
      const Shape& shape = probe.types[value].shape;
      if (shape.rank() != first.rank())
        ctx.refuse(node, "its rank depends on the sequence's length");
      return axis < shape.rank() && shape[axis] != first[axis];
    };
    if (std::ranges::any_of(ctx.probes(), differs)) axes.push_back(axis);
  }
  return axes;
}

bool is_equal_in_probes(const StreamContext& ctx, ValueId value) {
  const Tensor& first = ctx.probes()[0].values[value];
  return first.defined() && std::ranges::all_of(ctx.probes(), [&](const Probe& probe) {
           return same_tensor(probe.values[value], first);
         });
}

// The fixed number with which this node, or one before it, compares the length; or 0. The probes
// are too short to show what happens past it.
int64_t find_threshold(const StreamContext& ctx, const Node& node) {
  const bool compares = is_any_of(node, {"Min", "Max", "Clip", "Mod", "Equal", "Less",
                                         "LessOrEqual", "Greater", "GreaterOrEqual"});
  int64_t threshold = 0;
  for (const ValueId value : node.inputs) {
    const Timing& time = ctx.timing(value);
    threshold = std::max(threshold, time.threshold);
    if (!compares || value == kNoValue || time.kind != Kind::kFixed ||
        !ctx.probes()[0].values[value].defined()) {
      continue;
    }
    // A chunk has at least one frame.
    const double least = node.is("Max") ? 2 : 1;
    for (const double number : to_doubles(ctx.probes()[0].values[value])) {
      if (number >= least && number < kLongestCap)
        threshold = std::max(threshold, static_cast<int64_t>(number));
    }
  }
  return threshold;
}

// The timing of a result of shape arithmetic.
Timing length_timing(const StreamContext& ctx, const Node& node, ValueId value) {
  const bool from_opaque =
      std::ranges::any_of(node.inputs, [&](ValueId v) { return ctx.timing(v).is_opaque; });
  const int64_t threshold = find_threshold(ctx, node);
  if (from_opaque || threshold != 0 || !ctx.probes()[0].values[value].defined()) {
    return {.kind = Kind::kLength, .is_opaque = true, .threshold = threshold};
  }
  if (!is_equal_in_probes(ctx, value)) return {.kind = Kind::kLength};
  // An op that only picks elements has picked sizes other than the length.
  const auto is_fixed = [&](ValueId v) { return ctx.timing(v).kind == Kind::kFixed; };
  const OpKind kind = kind_of(node);
  const bool picks = (kind == OpKind::kMeasure || kind == OpKind::kView || kind == OpKind::kMove) &&
                     std::all_of(node.inputs.begin() + 1, node.inputs.end(), is_fixed);
  return picks ? Timing{} : Timing{.kind = Kind::kLength, .is_opaque = true};
}

// The timing of a value that is spread over a shape that follows the length.
Timing uniform_timing(const StreamContext& ctx, const Node& node, ValueId value,
                      const std::vector<int>& axes) {
  const Shape& shape = ctx.type(value).shape;
  const InputRoles& roles = roles_of(node);
  if (!roles.has(InputRole::kRepeats)) return {.kind = Kind::kLength};
  if (is_source(roles[0])) {
    const Shape& source = ctx.type(node.inputs[0]).shape;
    const int axis = axes[0] + source.rank() - shape.rank();
    if (axis >= 0 && source[axis] != 1) return {.kind = Kind::kLength};
  }
  if (axes.size() != 1) return {.kind = Kind::kLength};
  const Probe& first = ctx.probes()[0];
  Timing time{.kind = Kind::kFrames,
              .at = {axes[0]},
              .rate = shape[axes[0]] / first.units,
              .is_uniform = true};
  if (ctx.delays()) {
    const Probe& second = ctx.probes()[1];
    time.rate =
        (second.types[value].shape[axes[0]] - shape[axes[0]]) / (second.units - first.units);
    time.offset = shape[axes[0]] - time.rate * first.units;
  }
  return time;
}

void stream_without_frames(StreamContext& ctx, const Node& node) {
  const int latest = ctx.find_input(node, Kind::kLatest);
  const bool uses_length = ctx.find_input(node, Kind::kLength) >= 0;
  const bool measures =
      kind_of(node) == OpKind::kMeasure && ctx.timing(node.inputs[0]).kind != Kind::kFixed;
  bool from_state = false;
  for (int input = 0; input < std::ssize(node.inputs); ++input) {
    from_state =
        from_state || (reads_elements(node, input) && ctx.timing(node.inputs[input]).from_state);
  }
  for (const ValueId value : node.outputs) {
    if (value == kNoValue) continue;
    const std::vector<int> axes = varying_axes(ctx, node, value);
    if (latest >= 0 && (uses_length || !axes.empty())) {
      const std::string name = quote(ctx.graph().values[node.inputs[latest]].name);
      if (axes.empty()) ctx.refuse(node, "it combines the sequence's length with ", name);
      ctx.refuse_look_ahead(node, "it spreads ", name, " over time, and so looks ahead");
    }
    if (uses_length || measures) {
      ctx.set_timing(value, length_timing(ctx, node, value));
    } else if (!axes.empty()) {
      ctx.set_timing(value, uniform_timing(ctx, node, value, axes));
    } else {
      ctx.set_timing(
          value, {.kind = latest >= 0 ? Kind::kLatest : Kind::kFixed, .from_state = from_state});
    }
  }
  ctx.emit(node);
}

int axis_in_output(const StreamContext& ctx, const Op& op, const Node& node, int input, int axis,
                   int output) {
  return output_axis(op,
                     {TypedNode(ctx.graph(), ctx.probes()[0].types, node), input, axis, output});
}

// Whether the node's results, or what follows from them, have an axis of this many frames.
bool leads_to_frames(const StreamContext& ctx, const Node& start, const Timing& time) {
  std::vector<bool> follows(ctx.graph().values.size());
  const auto is_reached = [&](ValueId value) { return value != kNoValue && follows[value]; };
  for (const Node& node : ctx.graph().nodes) {
    if (node.outputs != start.outputs && std::ranges::none_of(node.inputs, is_reached)) continue;
    for (const ValueId value : node.outputs) {
      if (value == kNoValue) continue;
      follows[value] = true;
      const auto has_frames = [&](const Probe& probe) {
        return std::ranges::count(probe.types[value].shape, time.frames(probe)) != 0;
      };
      if (std::ranges::all_of(ctx.probes(), has_frames)) return true;
    }
  }
  return false;
}

// A product or a move may mask or skip the later frames, and a summary may end the model.
[[noreturn]] void refuse_mixing(const StreamContext& ctx, const Node& node, const Timing& time) {
  constexpr std::string_view kCause = "it mixes frames from all over the sequence";
  const OpKind kind = kind_of(node);
  if ((kind == OpKind::kNormalization || kind == OpKind::kOther) &&
      leads_to_frames(ctx, node, time))
    ctx.refuse_look_ahead(node, kCause, ", and so looks ahead");
  ctx.refuse(node, kCause, ", of which a stream has only a chunk");
}

// The timing of an output, from the inputs that have frames.
Timing merge_frames(const StreamContext& ctx, const Op& op, const Node& node, int output) {
  Timing merged;
  for (int input = 0; input < std::ssize(node.inputs); ++input) {
    Timing time = ctx.timing(node.inputs[input]);
    if (!time.has_frames() || !reads_elements(node, input)) continue;
    time.at.axis = axis_in_output(ctx, op, node, input, time.at.axis, output);
    if (time.at.axis == kUntracedAxis) {
      ctx.refuse(node, "the engine cannot follow time through it");
    }
    const bool both = merged.has_frames() && !merged.is_uniform && !time.is_uniform;
    if (time.at.axis == kMixedAxis || (merged.has_frames() && merged.at.axis != time.at.axis) ||
        (both && (merged.at != time.at || merged.rate != time.rate))) {
      refuse_mixing(ctx, node, time);
    }
    if (!merged.has_frames() || merged.is_uniform || (both && time.trail > merged.trail))
      merged = time;
  }
  return merged;
}

void stream_each_frame(StreamContext& ctx, const Op& op, const Node& node) {
  ctx.require_frames_alone(node);
  // Otherwise an axis of one position means the first frame, not every frame.
  const bool broadcasts = !roles_of(node).has(InputRole::kAlignedIndices);
  for (int output = 0; output < std::ssize(node.outputs); ++output) {
    if (node.outputs[output] == kNoValue) continue;
    const Timing time = merge_frames(ctx, op, node, output);
    for (int input = 0; input < std::ssize(node.inputs); ++input) {
      const ValueId value = node.inputs[input];
      if (!reads_elements(node, input) || ctx.timing(value).has_frames()) continue;
      const Shape& shape = ctx.type(value).shape;
      for (int axis = 0; axis < shape.rank(); ++axis) {
        if ((shape[axis] != 1 || !broadcasts) &&
            axis_in_output(ctx, op, node, input, axis, output) == time.at.axis) {
          ctx.refuse(node, "its input ", quote(ctx.graph().values[value].name), " has ",
                     shape[axis], " frames, but no time axis was given for it");
        }
      }
    }
    ctx.set_timing(node.outputs[output], time);
  }
  ctx.emit(node);
}

// Whether frames with this timing are those of one of the node's inputs, one for one.
bool keeps_step(const StreamContext& ctx, const Node& node, const Timing& time) {
  return time.lead == 0 && time.trail == 0 && std::ranges::any_of(node.inputs, [&](ValueId value) {
           const Timing& given = ctx.timing(value);
           return given.has_frames() && given.rate == time.rate && given.offset == time.offset;
         });
}

}  // namespace

void stream_node(StreamContext& ctx, const Node& node) {
  if (ctx.find_input(node, Kind::kFrames) < 0) {
    stream_without_frames(ctx, node);
    return;
  }
  const std::unique_ptr<Op> op = make_op(node);
  if (!op->stream(ctx, node)) stream_each_frame(ctx, *op, node);
  for (const ValueId value : node.outputs) {
    if (value == kNoValue) continue;
    const Timing& time = ctx.timing(value);
    if (ctx.delays() && time.has_frames() && !ctx.has_reach() && !keeps_step(ctx, node, time)) {
      ctx.refuse(node, "it does not give a frame for each that it takes");
    }
    for (const int axis : varying_axes(ctx, node, value)) {
      if (time.has_frames() && axis != time.at.axis) {
        ctx.refuse(node, "the size of its axis ", axis, " depends on the sequence's length");
      }
    }
  }
}

}  // namespace recurra
