// Chooses each node's rule, and holds those for ops that treat every frame on its own.

#include <algorithm>

#include "ops/attribute_reader.h"
#include "passes/streaming/stream_builder.h"

namespace recurra {
namespace {

using Kind = Timing::Kind;

// Inputs that decide only a shape, which the probes check.
bool is_shape_input(const Node& node, int input) {
  return (input == 1 && is_any_of(node, {"Reshape", "Expand", "Tile"})) ||
         (input == 0 && node.is("ConstantOfShape")) || (input == 3 && node.is("Resize"));
}

// The first input that the node reads with this kind of timing, or -1.
int find_input(const StreamBuilder& builder, const Node& node, Kind kind) {
  for (int input = 0; input < std::ssize(node.inputs); ++input) {
    if (reads_elements(node, input) && builder.timing(node.inputs[input]).kind == kind &&
        !(kind == Kind::kLength && is_shape_input(node, input))) {
      return input;
    }
  }
  return -1;
}

// The axes whose sizes differ between the probes.
std::vector<int> varying_axes(const StreamBuilder& builder, const Node& node, ValueId value) {
  const Shape& first = builder.type(value).shape;
  std::vector<int> axes;
  for (int axis = 0; axis < Shape::kMaxRank; ++axis) {
    const auto differs = [&](const Probe& probe) {
      const Shape& shape = probe.types[value].shape;
      if (shape.rank() != first.rank())
        builder.refuse(node, "its rank depends on the sequence's length");
      return axis < shape.rank() && shape[axis] != first[axis];
    };
    if (std::ranges::any_of(builder.probes(), differs)) axes.push_back(axis);
  }
  return axes;
}

bool is_equal_in_probes(const StreamBuilder& builder, ValueId value) {
  const Tensor& first = builder.probes()[0].values[value];
  return first.defined() && std::ranges::all_of(builder.probes(), [&](const Probe& probe) {
           return same_tensor(probe.values[value], first);
         });
}

// The timing of a result of shape arithmetic.
Timing length_timing(const StreamBuilder& builder, const Node& node, ValueId value) {
  const bool from_opaque =
      std::ranges::any_of(node.inputs, [&](ValueId v) { return builder.timing(v).is_opaque; });
  if (from_opaque || !builder.probes()[0].values[value].defined()) {
    return {.kind = Kind::kLength, .is_opaque = true};
  }
  if (!is_equal_in_probes(builder, value)) return {.kind = Kind::kLength};
  // An op that only picks elements has picked sizes other than the length.
  const bool picks = is_any_of(node, {"Shape", "Size", "Gather", "Slice", "Split"}) &&
                     builder.timing(node.input(1)).kind == Kind::kFixed &&
                     builder.timing(node.input(2)).kind == Kind::kFixed;
  return picks ? Timing{} : Timing{.kind = Kind::kLength, .is_opaque = true};
}

// The timing of a value that is spread over a shape that follows the length.
Timing uniform_timing(const StreamBuilder& builder, const Node& node, ValueId value,
                      const std::vector<int>& axes) {
  const Shape& shape = builder.type(value).shape;
  if (!node.is("ConstantOfShape")) {
    const Shape& source = builder.type(node.inputs[0]).shape;
    const int axis = axes[0] + source.rank() - shape.rank();
    if (!is_any_of(node, {"Expand", "Tile"}) || (axis >= 0 && source[axis] != 1))
      return {.kind = Kind::kLength};
  }
  if (axes.size() != 1) return {.kind = Kind::kLength};
  const int64_t units = builder.probes()[0].units;
  return {
      .kind = Kind::kFrames, .at = {axes[0]}, .rate = shape[axes[0]] / units, .is_uniform = true};
}

void stream_without_frames(StreamBuilder& builder, const Node& node) {
  const int latest = find_input(builder, node, Kind::kLatest);
  const bool uses_length = find_input(builder, node, Kind::kLength) >= 0;
  const bool measures =
      is_any_of(node, {"Shape", "Size"}) && builder.timing(node.inputs[0]).kind != Kind::kFixed;
  bool from_state = false;
  for (int input = 0; input < std::ssize(node.inputs); ++input) {
    from_state = from_state ||
                 (reads_elements(node, input) && builder.timing(node.inputs[input]).from_state);
  }
  for (const ValueId value : node.outputs) {
    if (value == kNoValue) continue;
    const std::vector<int> axes = varying_axes(builder, node, value);
    if (latest >= 0 && (uses_length || !axes.empty())) {
      builder.refuse(node, "it combines the sequence's length with ",
                     quote(builder.graph().values[node.inputs[latest]].name),
                     ", which looks ahead");
    }
    if (uses_length || measures) {
      builder.set_timing(value, length_timing(builder, node, value));
    } else if (!axes.empty()) {
      builder.set_timing(value, uniform_timing(builder, node, value, axes));
    } else {
      builder.set_timing(
          value, {.kind = latest >= 0 ? Kind::kLatest : Kind::kFixed, .from_state = from_state});
    }
  }
  builder.emit(node);
}

void stream_reshape(StreamBuilder& builder, const Node& node) {
  const ValueId from = node.inputs[0];
  const ValueId to = node.outputs[0];
  Timing time = builder.timing(from);
  std::optional<AxisPosition> first;
  for (const Probe& probe : builder.probes()) {
    const auto at = time.frames(probe) < 2
                        ? std::nullopt
                        : reshaped_position(probe.types[from].shape, probe.types[to].shape, time.at,
                                            time.frames(probe));
    if (!at || (first && at != first)) {
      builder.refuse(node, "it mixes time with other axes, making ", probe.types[to].shape, " of ",
                     probe.types[from].shape);
    }
    first = at;
  }
  time.at = first.value();
  builder.set_timing(to, time);
  if (node.is("Squeeze") && builder.fixed_ints(node, 1).empty() &&
      AttributeReader(node).get<std::vector<int64_t>>("axes", {}).empty()) {
    // It would drop the time axis of a chunk of one frame.
    Shape shape = builder.type(to).shape;
    shape[time.at.axis] = -1;
    builder.result().is_specialised = true;
    builder.emit({.type = "Reshape",
                  .inputs = {from, builder.ints({shape.begin(), shape.end()})},
                  .outputs = {to}});
  } else {
    builder.emit(node);
  }
}

// The timing of an output, from the inputs that have frames.
Timing merge_frames(const StreamBuilder& builder, const Node& node, int output) {
  Timing merged;
  for (int input = 0; input < std::ssize(node.inputs); ++input) {
    Timing time = builder.timing(node.inputs[input]);
    if (!time.has_frames() || !reads_elements(node, input)) continue;
    time.at.axis =
        output_axis(builder.graph(), builder.probes()[0].types, node, input, time.at.axis, output);
    if (time.at.axis == kUntracedAxis) {
      builder.refuse(node, "what it does along time is unknown, so it may look ahead");
    }
    const bool both = merged.has_frames() && !merged.is_uniform && !time.is_uniform;
    if (time.at.axis == kMixedAxis || (merged.has_frames() && merged.at.axis != time.at.axis) ||
        (both && (merged.at != time.at || merged.rate != time.rate))) {
      builder.refuse(node, "it mixes frames from all over the sequence, and so looks ahead");
    }
    if (!merged.has_frames() || merged.is_uniform || (both && time.trail > merged.trail))
      merged = time;
  }
  return merged;
}

void stream_each_frame(StreamBuilder& builder, const Node& node) {
  // To these, an axis of one position means the first frame, not every frame.
  const bool broadcasts = !is_any_of(node, {"GatherElements", "ScatterElements", "Scatter"});
  for (int output = 0; output < std::ssize(node.outputs); ++output) {
    if (node.outputs[output] == kNoValue) continue;
    const Timing time = merge_frames(builder, node, output);
    for (int input = 0; input < std::ssize(node.inputs); ++input) {
      const ValueId value = node.inputs[input];
      if (!reads_elements(node, input) || builder.timing(value).has_frames()) continue;
      const Shape& shape = builder.type(value).shape;
      for (int axis = 0; axis < shape.rank(); ++axis) {
        if ((shape[axis] != 1 || !broadcasts) &&
            output_axis(builder.graph(), builder.probes()[0].types, node, input, axis, output) ==
                time.at.axis) {
          builder.refuse(node, "its input ", quote(builder.graph().values[value].name), " has ",
                         shape[axis], " frames, but no time axis was given for it");
        }
      }
    }
    builder.set_timing(node.outputs[output], time);
  }
  builder.emit(node);
}

bool stream_along_time(StreamBuilder& builder, const Node& node) {
  if (node.is("Concat")) return stream_concat(builder, node);
  if (node.is("Loop")) {
    stream_loop(builder, node);
    return true;
  }
  if (node.is("Scan")) return stream_scan(builder, node);
  if (!builder.timing(node.inputs[0]).has_frames()) return false;
  if (is_cell(node)) return stream_cell(builder, node);
  if (is_windowed(node)) return stream_window(builder, node);
  if (node.is("Pad")) return stream_pad(builder, node);
  if (node.is("Slice")) return stream_slice(builder, node);
  if (node.is("Gather")) return stream_gather(builder, node);
  return node.is("CumSum") && stream_cumsum(builder, node);
}

}  // namespace

void stream_node(StreamBuilder& builder, const Node& node) {
  if (find_input(builder, node, Kind::kFrames) < 0) {
    stream_without_frames(builder, node);
    return;
  }
  if (!stream_along_time(builder, node)) {
    const auto name = [&](int input) {
      return quote(builder.graph().values[node.inputs[input]].name);
    };
    if (const int input = find_input(builder, node, Kind::kLatest); input >= 0) {
      builder.refuse(node, "its input ", name(input),
                     " comes from the sequence's end, so it looks ahead");
    }
    if (const int input = find_input(builder, node, Kind::kLength); input >= 0) {
      builder.refuse(node, "its input ", name(input),
                     " depends on the sequence's length or on positions in it");
    }
    if (is_shape_input(node, 1) && !builder.probes()[0].values[node.inputs[1]].defined()) {
      builder.refuse(node, "its shape ", name(1),
                     " depends on data, so time cannot be followed through it");
    }
    if (is_reshape(node) && builder.timing(node.inputs[0]).has_frames()) {
      stream_reshape(builder, node);
    } else {
      stream_each_frame(builder, node);
    }
  }
  for (const ValueId value : node.outputs) {
    if (value == kNoValue) continue;
    const Timing& time = builder.timing(value);
    for (const int axis : varying_axes(builder, node, value)) {
      if (time.has_frames() && axis != time.at.axis) {
        builder.refuse(node, "the size of its axis ", axis, " depends on the sequence's length");
      }
    }
  }
}

}  // namespace recurra
