#include "ops/control/scan_stream.h"

#include <utility>

namespace recurra {

// Only planning the body would tell where the other axes go.
int follow_scan_axis(const AxisQuery& query, const LoopForm& form) {
  if (form.batched || !form.is_scanned(query.input)) return kUntracedAxis;
  const int64_t along = form.scanned[query.input - form.carried].axis;
  return query.axis == normalize_axis(along, query.from().rank()) ? kMixedAxis : kUntracedAxis;
}

bool stream_scan(StreamContext& ctx, const Node& node, const LoopForm& form) {
  // Opset 8's form has a batch axis of its own.
  if (form.batched) return false;
  const auto axis_in = [&](const LoopForm::TimeAxis& time, ValueId value) {
    return normalize_axis(time.axis, ctx.type(value).shape.rank());
  };
  Timing time;
  Node others = node;
  for (int input = form.carried; input < form.first_capture(); ++input) {
    const LoopForm::TimeAxis& scanned = form.scanned[input - form.carried];
    const ValueId value = std::exchange(others.inputs[input], kNoValue);
    if (ctx.time_axis(node, input) != axis_in(scanned, value)) return false;
    if (scanned.reversed) ctx.refuse_look_ahead(node, "it scans backwards, so it looks ahead");
    time = ctx.exact_frames(node, input);
  }
  ctx.require_fixed(others, 0);
  Node streamed = node;
  for (int i = 0; i < form.carried; ++i) ctx.carry_output(streamed, i, i, message("state", i));
  for (int output = form.carried; output < std::ssize(node.outputs); ++output) {
    const ValueId value = node.outputs[output];
    if (value == kNoValue) continue;
    const LoopForm::TimeAxis& stacked = form.stacked[output - form.carried];
    if (stacked.reversed) ctx.refuse_look_ahead(node, "it reverses time, and so looks ahead");
    time.at.axis = axis_in(stacked, value);
    ctx.set_frames(node, value, time);
  }
  ctx.emit(std::move(streamed));
  return true;
}

}  // namespace recurra
