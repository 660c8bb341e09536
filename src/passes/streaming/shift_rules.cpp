// Ops that add frames at the ends of time, or take some away.

#include <algorithm>
#include <utility>

#include "ops/attribute_reader.h"
#include "ops/operand.h"
#include "passes/streaming/stream_builder.h"

namespace recurra {
namespace {

using Ints = std::vector<int64_t>;
using Kind = Timing::Kind;

// One bound of a slice, or an index, along time.
struct Bound {
  // From the first frame, or if `from_end`, back from past the last.
  int64_t offset = 0;
  bool from_end = false;
};

Bound constant_bound(int64_t value) {
  if (value >= kEndOfAnySequence) return {0, true};
  if (value <= -kEndOfAnySequence) return {0, false};
  return {value < 0 ? -value : value, value < 0};
}

// Element `index` of an input, which may be computed from the sequence's length.
Bound read_bound(StreamBuilder& builder, const Node& node, int input, int index) {
  const ValueId value = node.inputs[input];
  const Timing& time = builder.timing(node.inputs[0]);
  const std::span<const Probe> probes = builder.probes();
  if (builder.timing(value).kind != Kind::kLength || builder.timing(value).is_opaque ||
      !probes[0].values[value].defined()) {
    return constant_bound(builder.fixed_ints(node, input)[index]);
  }
  const auto raw = [&](const Probe& probe) { return to_ints(probe.values[value]).at(index); };
  const auto from_start = [&](const Probe& probe) {
    return raw(probe) < 0 ? raw(probe) + time.frames(probe) : raw(probe);
  };
  const auto from_end = [&](const Probe& probe) { return time.frames(probe) - from_start(probe); };
  const auto is_steady = [&](const auto& measure) {
    return std::ranges::all_of(probes,
                               [&](const Probe& p) { return measure(p) == measure(probes[0]); });
  };
  if (is_steady(raw)) return constant_bound(raw(probes[0]));
  if (is_steady(from_start)) return {std::max<int64_t>(from_start(probes[0]), 0), false};
  if (is_steady(from_end)) return {std::max<int64_t>(from_end(probes[0]), 0), true};
  builder.refuse(node, "the frames that it takes depend on the sequence's length");
}

// For a node that takes the frames from `first` before the end to `last` before it.
void emit_latest(StreamBuilder& builder, const Node& node, int64_t first, int64_t last) {
  const Timing& time = builder.timing(node.inputs[0]);
  if (last < time.trail) builder.refuse(node, "it takes frames that look ahead");
  if (first > time.lead + time.trail + 1) {
    builder.refuse(node, "it takes the sequence's last ", first, " frames, which a chunk may lack");
  }
  builder.set_timing(node.outputs[0], {.kind = Kind::kLatest});
  builder.emit(node);
}

// A slice whose bounds on other axes follow the length would move as the chunks do.
void require_steady_bounds(StreamBuilder& builder, const Node& node, int time_index) {
  const std::span<const Probe> probes = builder.probes();
  for (const ValueId value : {node.input(1), node.input(2)}) {
    if (builder.timing(value).kind == Kind::kFixed) continue;
    const auto others = [&](const Probe& probe) {
      Ints bounds = to_ints(probe.values[value]);
      bounds.at(time_index) = 0;
      return bounds;
    };
    if (std::ranges::any_of(probes,
                            [&](const Probe& p) { return others(p) != others(probes[0]); })) {
      builder.refuse(node, "what it takes depends on the sequence's length");
    }
  }
}

// The place of the time axis in a Slice's lists, or -1.
int time_index_of_slice(StreamBuilder& builder, const Node& node) {
  const bool has_attributes = node.opset < 10;
  AttributeReader attributes(node);
  const Ints axes = has_attributes ? attributes.get<Ints>("axes", {}) : builder.fixed_ints(node, 3);
  const int64_t count = has_attributes ? std::ssize(attributes.require<Ints>("starts"))
                                       : builder.type(node.inputs[1]).shape.elements();
  return find_axis(axes, count, builder.timing(node.inputs[0]).at.axis,
                   builder.type(node.inputs[0]).shape.rank());
}

}  // namespace

void open_slice(StreamBuilder& builder, Graph& graph, Node& node) {
  const int index = time_index_of_slice(builder, node);
  if (index < 0) return;
  const bool has_attributes = node.opset < 10;
  Ints ends =
      has_attributes ? AttributeReader(node).require<Ints>("ends") : builder.fixed_ints(node, 2);
  if (ends[index] < 0) return;
  const int64_t frames = builder.timing(node.inputs[0]).frames(builder.probes()[0]);
  ends[index] = ends[index] < frames ? ends[index] - frames : INT32_MAX;
  if (has_attributes) {
    node.attributes["ends"] = std::move(ends);
  } else {
    node.inputs[2] =
        graph.add_constant(convert(ints_tensor(ends), builder.type(node.inputs[2]).dtype));
  }
}

bool stream_slice(StreamBuilder& builder, const Node& node) {
  const bool has_attributes = node.opset < 10;
  AttributeReader attributes(node);
  const int index = time_index_of_slice(builder, node);
  if (index < 0) return false;
  Timing time = builder.plain_frames(node, 0);
  const Ints steps = builder.fixed_ints(node, 4);
  if (!steps.empty() && steps[index] != 1) {
    builder.refuse(node,
                   steps[index] < 0 ? "it reverses time, and so looks ahead" : "it skips frames");
  }
  const auto bound = [&](std::string_view name, int input) {
    return has_attributes ? constant_bound(attributes.require<Ints>(name)[index])
                          : read_bound(builder, node, input, index);
  };
  const Bound start = bound("starts", 1);
  const Bound end = bound("ends", 2);
  require_steady_bounds(builder, node, index);
  // With one probe the length is fixed, and either way of counting says the same.
  if (!end.from_end && builder.probes().size() > 1)
    builder.refuse(node, "it takes the sequence's first ", end.offset, " frames");
  if (start.from_end) {
    emit_latest(builder, node, start.offset, end.offset);
    return true;
  }
  time.lead -= start.offset;
  builder.set_frames(node, node.outputs[0], time);
  builder.emit(node);
  return true;
}

bool stream_gather(StreamBuilder& builder, const Node& node) {
  const int axis = normalize_axis(AttributeReader(node).get<int64_t>("axis", 0),
                                  builder.type(node.inputs[0]).shape.rank());
  if (axis != builder.timing(node.inputs[0]).at.axis) return false;
  builder.plain_frames(node, 0);
  if (builder.type(node.inputs[1]).shape.elements() != 1) return false;
  const Bound index = read_bound(builder, node, 1, 0);
  if (!index.from_end)
    builder.refuse(node, "it takes frame ", index.offset, " of the whole sequence");
  emit_latest(builder, node, index.offset, index.offset - 1);
  return true;
}

bool stream_pad(StreamBuilder& builder, const Node& node) {
  const bool has_attributes = node.opset < 11;
  AttributeReader attributes(node);
  Ints pads = has_attributes ? attributes.require<Ints>("pads") : builder.fixed_ints(node, 1);
  const ValueId x = node.inputs[0];
  const int64_t count = std::ssize(pads) / 2;
  const int index = find_axis(builder.fixed_ints(node, 3), count, builder.timing(x).at.axis,
                              builder.type(x).shape.rank());
  if (index < 0 || (pads[index] == 0 && pads[count + index] == 0)) return false;
  Timing time = builder.plain_frames(node, 0);
  builder.require_fixed(node, 1);
  const int64_t history = std::max<int64_t>(pads[index], 0);
  time.lead += pads[index];
  builder.set_frames(node, node.outputs[0], time);

  const auto mode = attributes.get<std::string>("mode", "constant");
  ValueId initial = node.input(2);
  if (mode == "edge") {
    initial = builder.slice(x, time.at.axis, 0, 1);
  } else if (mode != "constant" && history > 0) {
    builder.refuse(node, "its mode ", quote(mode), " looks ahead");
  } else if (const auto value = attributes.get<double>("value", 0); value != 0) {
    initial = builder.scalar(value, builder.type(x).dtype);
  }
  Node streamed = node;
  streamed.inputs[0] = builder.with_history(node, x, history, initial);
  pads[index] -= history;
  if (std::ranges::all_of(pads, [](int64_t pad) { return pad == 0; })) {
    streamed = {.type = "Identity", .inputs = {streamed.inputs[0]}, .outputs = node.outputs};
  } else if (has_attributes) {
    streamed.attributes["pads"] = pads;
  } else {
    streamed.inputs[1] = builder.ints(pads);
  }
  builder.emit(std::move(streamed));
  return true;
}

bool stream_concat(StreamBuilder& builder, const Node& node) {
  const int axis = normalize_axis(AttributeReader(node).require<int64_t>("axis"),
                                  builder.type(node.inputs[0]).shape.rank());
  const auto timed =
      std::ranges::find_if(node.inputs, [&](ValueId v) { return builder.timing(v).has_frames(); });
  if (builder.timing(*timed).at.axis != axis) return false;
  Timing time = builder.plain_frames(node, static_cast<int>(timed - node.inputs.begin()));
  Node streamed = node;
  streamed.inputs.assign(node.inputs.begin(), timed);
  Node as_padding{.type = node.type, .inputs = {*timed}, .outputs = node.outputs};
  for (auto other = node.inputs.begin(); other != node.inputs.end(); ++other) {
    if (other != timed && builder.timing(*other).kind != Kind::kFixed) {
      builder.refuse(node, "it joins parts of the sequence along time");
    }
  }

  // What comes before the frames is padding, unless it is a history that the model carries.
  int64_t before = 0;
  bool is_carried = false;
  bool is_zero = true;
  for (const ValueId value : streamed.inputs) {
    before += builder.type(value).shape[axis];
    is_carried = is_carried || builder.timing(value).from_state;
    is_zero = is_zero && builder.is_zero(value);
  }
  time.lead += before;
  builder.set_frames(node, node.outputs[0], time);
  if (is_carried || before == 0) {
    builder.emit(node);
    return true;
  }
  const ValueId initial =
      is_zero ? kNoValue : builder.step().add_node("Concat", streamed.inputs, node.attributes);
  streamed.inputs.assign(timed, node.inputs.end());
  streamed.inputs[0] = builder.with_history(as_padding, *timed, before, initial);
  builder.emit(std::move(streamed));
  return true;
}

}  // namespace recurra
