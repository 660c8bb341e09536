#include "ops/tensor/time_bounds.h"

#include <algorithm>
#include <utility>

namespace recurra {

TimeBound constant_bound(int64_t value) {
  if (value >= kEndOfAnySequence) return {0, true};
  if (value <= -kEndOfAnySequence) return {0, false};
  return {value < 0 ? -value : value, value < 0};
}

TimeBound read_bound(StreamContext& ctx, const Node& node, int input, int index) {
  const ValueId value = node.inputs[input];
  const Timing& time = ctx.timing(node.inputs[0]);
  const std::span<const Probe> probes = ctx.probes();
  if (ctx.timing(value).kind != Timing::Kind::kLength || ctx.timing(value).is_opaque ||
      !probes[0].values[value].defined()) {
    return constant_bound(ctx.fixed_ints(node, input)[index]);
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
  ctx.refuse(node, "the frames that it takes depend on the sequence's length");
}

void emit_first(StreamContext& ctx, const Node& node) {
  if (ctx.declared_frames() == 1)
    ctx.refuse(node, "it takes the only frame that the model was exported for");
  const ValueId result = node.outputs[0];
  Node of_chunk = node;
  const ValueId first = of_chunk.outputs[0] = ctx.step().add_value();
  ctx.emit(std::move(of_chunk));
  const Carried kept = ctx.carry({.name = ctx.state_name(node, "first"), .like = result}, first);
  ctx.set_next(kept, kept.value);
  ctx.emit({.type = "Identity", .inputs = {kept.value}, .outputs = {result}});
}

void emit_latest(StreamContext& ctx, const Node& node, int64_t first, int64_t last) {
  const Timing& time = ctx.timing(node.inputs[0]);
  if (last < time.trail) ctx.refuse_look_ahead(node, "it takes frames that look ahead");
  if (first > time.lead + time.trail + 1) {
    ctx.refuse(node, "it takes the sequence's last ", first, " frames, which a chunk may lack");
  }
  ctx.set_timing(node.outputs[0], {.kind = Timing::Kind::kLatest});
  ctx.emit(node);
}

}  // namespace recurra
