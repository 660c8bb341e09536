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
  const auto scans_time = [&](int input) {
    return ctx.time_axis(node, input) ==
           axis_in(form.scanned[input - form.carried], node.inputs[input]);
  };
  const auto name = [&](int input) { return quote(ctx.graph().values[node.inputs[input]].name); };
  for (int input = form.first_capture(); input < std::ssize(node.inputs); ++input) {
    if (ctx.time_axis(node, input) >= 0)
      ctx.refuse(node, "each of its steps takes all of ", name(input), ", and not just one frame");
  }
  int timed = form.carried;
  while (timed < form.first_capture() && !scans_time(timed)) ++timed;
  if (timed == form.first_capture()) return false;
  Timing time;
  Node others = node;
  for (int input = form.carried; input < form.first_capture(); ++input) {
    if (!scans_time(input)) {
      ctx.refuse(node, "it also steps through ", name(input), ", which ",
                 ctx.timing(node.inputs[input]).kind == Timing::Kind::kFixed
                     ? "was made for one length"
                     : "does not follow the frames");
    }
    if (form.scanned[input - form.carried].reversed)
      ctx.refuse_look_ahead(node, "it goes backwards in time, and so looks ahead");
    others.inputs[input] = kNoValue;
    time = ctx.exact_frames(node, input);
  }
  ctx.require_fixed(others, 0);
  Node streamed = node;
  const Graph& body = *form.body.graph;
  for (int state = 0; state < form.carried; ++state) {
    // The pass that has made a Scan of another loop has named its states.
    ctx.carry_output_as(streamed, state, state,
                        node.replaced_type.empty()
                            ? ctx.state_name(node, message("state", state))
                            : ctx.unused_name(body.values[body.inputs[state]].name));
  }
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
