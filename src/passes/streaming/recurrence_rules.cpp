// Ops that carry a value from frame to frame.

#include <utility>

#include "ir/traversal.h"
#include "ops/attribute_reader.h"
#include "ops/operand.h"
#include "passes/streaming/stream_builder.h"

namespace recurra {
namespace {

using Ints = std::vector<int64_t>;

// Lengths that are fed count the frames of each chunk. Any others must mean "all frames".
void drop_full_lengths(const StreamBuilder& builder, Node& cell, const Timing& time) {
  const ValueId lengths = cell.input(kCellLengths);
  if (lengths == kNoValue || !builder.probes()[0].values[lengths].defined()) return;
  for (const Probe& probe : builder.probes()) {
    for (const int64_t length : to_ints(probe.values[lengths])) {
      if (length != time.frames(probe)) {
        builder.refuse(cell, "its sequence_lens are fixed for the whole sequence");
      }
    }
  }
  cell.inputs[kCellLengths] = kNoValue;
}

}  // namespace

bool stream_cell(StreamBuilder& builder, const Node& node) {
  const int axis = sequence_axis(node);
  if (builder.timing(node.inputs[0]).at.axis != axis) return false;
  const auto direction = AttributeReader(node).get<std::string>("direction", "forward");
  if (direction != "forward") {
    builder.refuse(node, "its direction is ", direction, ", so it looks ahead");
  }
  const Timing time = builder.exact_frames(node, 0);
  Node streamed = node;
  drop_full_lengths(builder, streamed, time);
  builder.require_fixed(streamed, 1);
  builder.set_timing(node.outputs[0], time);
  builder.carry_output(streamed, kCellInitialH, 1, "h");
  if (node.is("LSTM")) builder.carry_output(streamed, kCellInitialC, 2, "c");
  builder.emit(std::move(streamed));
  return true;
}

bool stream_scan(StreamBuilder& builder, const Node& node) {
  // Opset 8's form has a batch axis of its own.
  if (node.opset < 9) return false;
  AttributeReader attributes(node);
  const auto scanned = static_cast<int>(attributes.require<int64_t>("num_scan_inputs"));
  const auto given = static_cast<int>(std::ssize(node.inputs) - count_captures(node));
  const int states = given - scanned;
  const auto element = [&](std::string_view name, int index) {
    const Ints values = attributes.get<Ints>(name, {});
    return index < std::ssize(values) ? values[index] : 0;
  };
  const auto axis_of = [&](std::string_view name, int index, ValueId value) {
    return normalize_axis(element(name, index), builder.type(value).shape.rank());
  };

  Timing time;
  Node others = node;
  for (int i = 0; i < scanned; ++i) {
    const ValueId value = std::exchange(others.inputs[states + i], kNoValue);
    const Timing& found = builder.timing(value);
    if (!found.has_frames() || found.at.axis != axis_of("scan_input_axes", i, value)) return false;
    if (element("scan_input_directions", i) != 0)
      builder.refuse(node, "it scans backwards, so it looks ahead");
    time = builder.exact_frames(node, states + i);
  }
  builder.require_fixed(others, 0);
  Node streamed = node;
  for (int i = 0; i < states; ++i) builder.carry_output(streamed, i, i, message("state", i));
  for (int i = 0; states + i < std::ssize(node.outputs); ++i) {
    const ValueId value = node.outputs[states + i];
    if (value == kNoValue) continue;
    if (element("scan_output_directions", i) != 0)
      builder.refuse(node, "it reverses time, and so looks ahead");
    time.at.axis = axis_of("scan_output_axes", i, value);
    builder.set_frames(node, value, time);
  }
  builder.emit(std::move(streamed));
  return true;
}

bool stream_cumsum(StreamBuilder& builder, const Node& node) {
  const ValueId x = node.inputs[0];
  const int axis = normalize_axis(builder.fixed_ints(node, 1).at(0), builder.type(x).shape.rank());
  if (axis != builder.timing(x).at.axis) return false;
  AttributeReader attributes(node);
  if (attributes.flag("reverse")) builder.refuse(node, "it sums backwards, so it looks ahead");
  builder.set_timing(node.outputs[0], builder.exact_frames(node, 0));

  Graph& graph = builder.step();
  const Carried total = builder.carry(
      {.name = builder.state_name(node, "sum"), .like = x, .axis = axis, .frames = 1}, kNoValue);
  const ValueId joined = graph.add_node("Concat", {total.value, x}, {{"axis", int64_t{axis}}});
  const ValueId sums = graph.add_node("CumSum", {joined, node.inputs[1]});
  builder.set_next(total, builder.slice(sums, axis, -1));
  const ValueId own = attributes.flag("exclusive") ? builder.slice(sums, axis, 0, -1)
                                                   : builder.slice(sums, axis, 1);
  builder.emit({.type = "Identity", .inputs = {own}, .outputs = node.outputs});
  return true;
}

}  // namespace recurra
