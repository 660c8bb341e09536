#include "ops/window/window_stream.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <utility>

namespace recurra {
namespace {

/// The node with explicit pads: the window's, but for `time_pad` at the start of axis `index`.
Node with_pads(Node node, const Window& window, int index, int64_t time_pad) {
  std::vector<int64_t> pads;
  for (const WindowAxis& axis : window) pads.push_back(axis.pad);
  for (const WindowAxis& axis : window) pads.push_back(axis.pad_end);
  pads[index] = time_pad;
  node.attributes["pads"] = std::move(pads);
  node.attributes.erase("auto_pad");
  return node;
}

// An average that leaves out the padding: the average of the frames over that of ones.
void emit_uncounted_average(StreamContext& ctx, const Node& node, Node pool, int64_t history) {
  Graph& graph = ctx.step();
  const ValueId x = node.inputs[0];
  const ValueId ones =
      graph.add_node("Expand", {ctx.scalar(1, ctx.type(x).dtype), graph.add_node("Shape", {x})});
  Node share = pool;
  // Tied to x, so that it is seen to have x's rows.
  const ValueId never = ctx.scalar(0, DType::kBool);
  share.inputs[0] = ctx.with_history(node, graph.add_node("Where", {never, x, ones}), history,
                                     kNoValue, "counted");
  share.outputs = {graph.add_value()};
  pool.outputs = {graph.add_value()};
  ctx.emit(pool);
  ctx.emit(share);
  ctx.emit({.type = "Div", .inputs = {pool.outputs[0], share.outputs[0]}, .outputs = node.outputs});
}

Reach reach_of(const WindowAxis& along) {
  const int64_t ahead = along.extent() - 1 - along.pad;
  return {.down = along.stride,
          .back = along.pad,
          .ahead = ahead,
          .fewest_first = 1,
          .fewest_last = std::max<int64_t>(ahead + 1 - along.pad_end, 1)};
}

void delay_window(StreamContext& ctx, const Node& node, const WindowAttributes& attributes,
                  Window window, int index) {
  WindowAxis& along = window[index];
  // That gives as many frames as SAME does, for any length.
  if (attributes.keeps_size()) along.pad_end = along.extent() - 1 - along.pad;
  Reach reach = reach_of(along);
  if (attributes.keeps_size()) {
    std::vector<int64_t> kernel;
    for (const WindowAxis& axis : window) kernel.push_back(axis.kernel);
    reach.holds_for = [=, x = node.inputs[0], pad = along.pad](const Probe& probe) {
      return attributes.slide(probe.types[x].shape, kernel)[index].pad == pad;
    };
  }
  Node padded = with_pads(node, window, index, along.pad);
  if (attributes.keeps_size()) padded.attributes.erase("ceil_mode");
  if (along.pad + std::exchange(along.pad_end, 0) > 0) {
    reach.unpadded = with_pads(padded, window, index, 0);
  }
  ctx.set_reach(node, 0, std::move(reach));
  ctx.emit(std::move(padded));
}

}  // namespace

void set_window_frames(StreamContext& ctx, const Node& node, const WindowAxis& along) {
  if (ctx.delays()) return ctx.set_reach(node, 0, reach_of(along));
  Timing time = ctx.plain_frames(node, 0);
  if (time.rate % along.stride != 0) {
    throw NeedsLongerUnit{along.stride / std::gcd(time.rate, along.stride)};
  }
  time.rate /= along.stride;
  int64_t& multiple = ctx.result().chunk_multiple;
  multiple = std::lcm(multiple, ctx.unit_frames() / std::gcd(ctx.unit_frames(), time.rate));
  const int64_t spare = time.lead + along.pad - along.extent() + along.stride;
  time.lead = (spare < 0 ? spare - along.stride + 1 : spare) / along.stride;
  ctx.set_frames(node, node.outputs[0], time);
}

void stream_window(StreamContext& ctx, const Node& node, const WindowAttributes& attributes,
                   const Window& window, Padding padding) {
  const int index = ctx.plain_frames(node, 0).at.axis - 2;
  ctx.require_fixed(node, 1);
  if (node.output(1) != kNoValue) ctx.refuse(node, "its indices count from the sequence's start");
  if (attributes.keeps_size()) ctx.result().is_specialised = true;
  if (ctx.delays()) return delay_window(ctx, node, attributes, window, index);
  set_window_frames(ctx, node, window[index]);

  const int64_t history = window[index].pad;
  const ValueId initial =
      padding == Padding::kLowest
          ? ctx.scalar(-std::numeric_limits<double>::infinity(), ctx.type(node.inputs[0]).dtype)
          : kNoValue;
  Node streamed = with_pads(node, window, index, 0);
  streamed.inputs[0] = ctx.with_history(node, node.inputs[0], history, initial);
  if (history > 0 && padding == Padding::kUncounted) {
    emit_uncounted_average(ctx, node, std::move(streamed), history);
  } else {
    ctx.emit(std::move(streamed));
  }
}

void stream_transposed_window(StreamContext& ctx, const Node& node, const Window& window) {
  Timing time = ctx.plain_frames(node, 0);
  ctx.require_fixed(node, 1);
  const int index = time.at.axis - 2;
  const WindowAxis& along = window[index];
  const int64_t crop = along.pad;
  if (ctx.delays()) {
    // What the end's padding would cut off must wait too.
    const int64_t ahead = std::max(crop, along.output * along.stride - along.input);
    ctx.set_reach(node, 0,
                  {.up = along.stride,
                   .back = along.extent() - 1 - crop,
                   .ahead = ahead,
                   .fewest_first = 1,
                   .fewest_last = ahead / along.stride + 1});
    return ctx.emit(node);
  }
  time.rate *= along.stride;
  time.lead = time.lead * along.stride - crop;
  ctx.set_frames(node, node.outputs[0], time);
  // The earlier frames whose windows reach this chunk's first output.
  const int64_t history = std::max<int64_t>(along.extent() - 1 - crop, 0) / along.stride;
  Node streamed = with_pads(node, window, index, crop + history * along.stride);
  streamed.inputs[0] = ctx.with_history(node, node.inputs[0], history, kNoValue);
  ctx.emit(std::move(streamed));
}

}  // namespace recurra
