// Convolutions and pools that slide along time.

#include <algorithm>
#include <limits>
#include <numeric>
#include <utility>

#include "ops/attribute_reader.h"
#include "passes/streaming/stream_builder.h"

namespace recurra {
namespace {

// A node's window along time, and its pads on every axis.
struct Window {
  int index = 0;
  int64_t extent = 1;
  int64_t stride = 1;
  std::vector<int64_t> pads;
};

Window read_window(StreamBuilder& builder, const Node& node, int time_axis) {
  AttributeReader attributes(node);
  const Shape& x = builder.type(node.inputs[0]).shape;
  const int count = x.rank() - 2;
  const auto list = [&](std::string_view name, int size, int64_t fallback) {
    auto values = attributes.get<std::vector<int64_t>>(name, {});
    values.resize(size, fallback);
    return values;
  };
  std::vector<int64_t> kernel = list("kernel_shape", count, 1);
  if (is_any_of(node, {"Conv", "ConvTranspose"})) {
    const Shape& weights = builder.type(node.inputs[1]).shape;
    kernel.assign(weights.begin() + 2, weights.end());
  }
  const std::vector<int64_t> strides = list("strides", count, 1);
  const std::vector<int64_t> dilations = list("dilations", count, 1);
  const auto extent = [&](int i) { return (kernel[i] - 1) * dilations[i] + 1; };
  const int index = time_axis - 2;
  Window window{index, extent(index), strides[index], list("pads", 2 * count, 0)};

  const auto auto_pad = attributes.get<std::string>("auto_pad", "NOTSET");
  const bool is_same = auto_pad.starts_with("SAME");
  if (node.is("ConvTranspose") && (is_same || node.attributes.contains("output_shape"))) {
    builder.refuse(node, "its pads in time are not explicit");
  }
  if (auto_pad == "VALID") window.pads.assign(window.pads.size(), 0);
  if (is_same) {
    builder.result().is_specialised = true;
    const Shape& y = builder.type(node.outputs[0]).shape;
    for (int i = 0; i < count; ++i) {
      const int64_t total =
          std::max<int64_t>((y[i + 2] - 1) * strides[i] + extent(i) - x[i + 2], 0);
      window.pads[i] = (total + (auto_pad == "SAME_LOWER" ? 1 : 0)) / 2;
      window.pads[count + i] = total - window.pads[i];
    }
  }
  return window;
}

Node with_pads(Node node, const Window& window, int64_t time_pad) {
  std::vector<int64_t> pads = window.pads;
  pads[window.index] = time_pad;
  node.attributes["pads"] = std::move(pads);
  node.attributes.erase("auto_pad");
  return node;
}

void stream_transposed(StreamBuilder& builder, const Node& node, const Window& window,
                       Timing time) {
  const int64_t crop = window.pads[window.index];
  time.rate *= window.stride;
  time.lead = time.lead * window.stride - crop;
  builder.set_frames(node, node.outputs[0], time);
  // The earlier frames whose windows reach this chunk's first output.
  const int64_t history = std::max<int64_t>(window.extent - 1 - crop, 0) / window.stride;
  Node streamed = with_pads(node, window, crop + history * window.stride);
  streamed.inputs[0] = builder.with_history(node, node.inputs[0], history, kNoValue);
  builder.emit(std::move(streamed));
}

// An average that leaves out the padding: the average of the frames over that of ones.
void emit_uncounted_average(StreamBuilder& builder, const Node& node, Node pool, int64_t history) {
  Graph& graph = builder.step();
  const ValueId x = node.inputs[0];
  const ValueId ones = graph.add_node(
      "Expand", {builder.scalar(1, builder.type(x).dtype), graph.add_node("Shape", {x})});
  Node share = pool;
  // Tied to x, so that it is seen to have x's rows.
  const ValueId never = builder.scalar(0, DType::kBool);
  share.inputs[0] = builder.with_history(node, graph.add_node("Where", {never, x, ones}), history,
                                         kNoValue, "counted");
  share.outputs = {graph.add_value()};
  pool.outputs = {graph.add_value()};
  builder.emit(pool);
  builder.emit(share);
  builder.emit(
      {.type = "Div", .inputs = {pool.outputs[0], share.outputs[0]}, .outputs = node.outputs});
}

}  // namespace

bool stream_window(StreamBuilder& builder, const Node& node) {
  if (builder.timing(node.inputs[0]).at.axis < 2) return false;
  Timing time = builder.plain_frames(node, 0);
  builder.require_fixed(node, 1);
  if (node.output(1) != kNoValue)
    builder.refuse(node, "its indices count from the sequence's start");
  const Window window = read_window(builder, node, time.at.axis);
  if (node.is("ConvTranspose")) {
    stream_transposed(builder, node, window, time);
    return true;
  }

  if (time.rate % window.stride != 0) {
    throw NeedsLongerUnit{window.stride / std::gcd(time.rate, window.stride)};
  }
  time.rate /= window.stride;
  int64_t& multiple = builder.result().chunk_multiple;
  multiple = std::lcm(multiple, builder.unit_frames() / std::gcd(builder.unit_frames(), time.rate));
  const int64_t history = window.pads[window.index];
  const int64_t spare = time.lead + history - window.extent + window.stride;
  time.lead = (spare < 0 ? spare - window.stride + 1 : spare) / window.stride;
  builder.set_frames(node, node.outputs[0], time);

  const ValueId initial = node.is("MaxPool")
                              ? builder.scalar(-std::numeric_limits<double>::infinity(),
                                               builder.type(node.inputs[0]).dtype)
                              : kNoValue;
  Node streamed = with_pads(node, window, 0);
  streamed.inputs[0] = builder.with_history(node, node.inputs[0], history, initial);
  if (history > 0 && node.is("AveragePool") && !AttributeReader(node).flag("count_include_pad")) {
    emit_uncounted_average(builder, node, std::move(streamed), history);
  } else {
    builder.emit(std::move(streamed));
  }
  return true;
}

}  // namespace recurra
