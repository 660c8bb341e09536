#include "ops/stream_context.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "ir/traversal.h"
#include "ops/table.h"

namespace recurra {
namespace {

bool is_shape(InputRole role) {
  return role == InputRole::kNewShape || role == InputRole::kRepeats;
}

}  // namespace

void expose_outputs(Graph& graph, Node& node, std::size_t first, std::size_t count) {
  node.outputs.resize(count, kNoValue);
  for (std::size_t output = first; output < count; ++output) {
    if (node.outputs[output] == kNoValue) {
      node.outputs[output] = graph.add_value(message(node.type, ":", graph.values.size()));
    }
  }
}

StreamContext::StreamContext(const Graph& graph, std::vector<Probe> probes, int64_t unit_frames,
                             int64_t declared_frames, bool delays)
    : result_{.step = graph, .whole = graph},
      probes_(std::move(probes)),
      unit_frames_(unit_frames),
      declared_frames_(declared_frames),
      timings_(graph.values.size()),
      delays_(delays) {
  result_.step.nodes.clear();
  for (const ValueId input : graph.inputs) result_.example.push_back(type(input));
}

const Timing& StreamContext::timing(ValueId value) const {
  static constexpr Timing kOmitted;
  return value == kNoValue ? kOmitted : timings_[value];
}

int StreamContext::time_axis(const Node& node, int input) const {
  const Timing& time = timing(node.input(input));
  return time.has_frames() ? time.at.axis : -1;
}

void StreamContext::set_timing(ValueId value, const Timing& timing) {
  if (value != kNoValue) timings_[value] = timing;
}

void StreamContext::set_frames(const Node& node, ValueId value, Timing timing) {
  if (value == kNoValue) return;
  const auto extra_in = [&](const Probe& probe) {
    return probe.types[value].shape[timing.at.axis] - timing.rate * probe.units - timing.offset;
  };
  const int64_t extra = extra_in(probes_[0]);
  if (timing.lead < 0) {
    refuse_look_ahead(node, "it looks ahead by ", -timing.lead,
                      timing.lead == -1 ? " frame" : " frames",
                      "; a causal layer pads the start of time alone, by all that it consumes");
  }
  if (extra < 0 ||
      std::ranges::any_of(probes_, [&](const Probe& p) { return extra_in(p) != extra; })) {
    refuse(node, "it does not give a frame for each that it takes");
  }
  timing.lead = std::min(timing.lead, extra);
  timing.trail = extra - timing.lead;
  timing.is_uniform = false;
  timings_[value] = timing;
}

void StreamContext::set_reach(const Node& node, int input, Reach reach, int output_axis) {
  Timing time = plain_frames(node, input);
  time.rate *= reach.up;
  if (time.rate % reach.down != 0)
    throw NeedsLongerUnit{reach.down / std::gcd(time.rate, reach.down)};
  time.rate /= reach.down;
  if (output_axis >= 0) time.at = {output_axis};
  const auto frames_in = [&](const Probe& probe) {
    return probe.types[node.outputs[0]].shape[time.at.axis];
  };
  time.offset = frames_in(probes_[0]) - time.rate * probes_[0].units;
  for (const Probe& probe : probes_) {
    if (frames_in(probe) > 1 && frames_in(probe) == time.frames(probe)) continue;
    throw SizeDependentError(
        refusal(node, "the number of its frames does not keep step with the sequence's length"));
  }
  timings_[node.outputs[0]] = time;
  emission_.reach = std::move(reach);
}

bool StreamContext::follows_length(const Node& node, int input) const {
  const ValueId value = input < 0 ? kNoValue : node.input(input);
  if (timing(value).kind != Timing::Kind::kLength || !probes_[0].values[value].defined())
    return false;
  const int64_t rate = timing(node.inputs[0]).rate;
  if (const int64_t bound = timing(value).threshold; bound != 0 && rate % bound != 0) {
    throw NeedsLongerUnit{bound / std::gcd(rate, bound)};
  }
  return true;
}

void StreamContext::end_node() {
  const std::size_t nodes = emission_.end_node = result_.step.nodes.size();
  const std::size_t states = emission_.end_state = result_.states.size();
  emissions_.push_back(std::exchange(emission_, {.first_node = nodes, .first_state = states}));
}

std::vector<int64_t> StreamContext::fixed_ints(const Node& node, int input) {
  const ValueId value = node.input(input);
  if (value == kNoValue) return {};
  if (timing(value).kind != Timing::Kind::kFixed || !probes_[0].values[value].defined()) {
    refuse(node, "its input ", quote(graph().values[value].name),
           " depends on data or on the sequence's length");
  }
  if (graph().constant(value) == nullptr) result_.is_specialised = true;
  return to_ints(probes_[0].values[value]);
}

void StreamContext::require_fixed(const Node& node, int first) const {
  for (std::size_t input = first; input < node.inputs.size(); ++input) {
    const Timing::Kind kind = timing(node.inputs[input]).kind;
    if (kind == Timing::Kind::kFixed) continue;
    const std::string name = quote(graph().values[node.inputs[input]].name);
    if (kind == Timing::Kind::kLength)
      refuse(node, "its input ", name, " depends on the sequence's length");
    refuse_look_ahead(node, "its input ", name, " depends on the whole sequence");
  }
}

int StreamContext::find_input(const Node& node, Timing::Kind kind) const {
  const InputRoles& roles = roles_of(node);
  for (int input = 0; input < std::ssize(node.inputs); ++input) {
    if (reads_elements(node, input) && timing(node.inputs[input]).kind == kind &&
        !(kind == Timing::Kind::kLength && is_shape(roles[input]))) {
      return input;
    }
  }
  return -1;
}

void StreamContext::require_frames_alone(const Node& node) const {
  const auto name = [&](int input) { return quote(graph().values[node.inputs[input]].name); };
  if (const int input = find_input(node, Timing::Kind::kLatest); input >= 0) {
    refuse_look_ahead(node, "its input ", name(input),
                      " comes from the sequence's end, so it looks ahead");
  }
  if (const int input = find_input(node, Timing::Kind::kLength); input >= 0) {
    refuse(node, "its input ", name(input),
           " depends on the sequence's length or on positions in it");
  }
  const InputRoles& roles = roles_of(node);
  for (int input = 0; input < std::ssize(node.inputs); ++input) {
    if (is_shape(roles[input]) && node.inputs[input] != kNoValue &&
        !probes_[0].values[node.inputs[input]].defined()) {
      refuse(node, "its shape ", name(input),
             " depends on data, so time cannot be followed through it");
    }
  }
}

Timing StreamContext::plain_frames(const Node& node, int input) const {
  const ValueId value = node.inputs[input];
  const Timing& found = timing(value);
  for (const Probe& probe : probes_) {
    if (probe.types[value].shape[found.at.axis] != found.frames(probe)) {
      refuse(node, "it works along an axis in which time is merged with something else");
    }
  }
  return found;
}

Timing StreamContext::exact_frames(const Node& node, int input) const {
  Timing time = plain_frames(node, input);
  if (time.lead + time.trail != 0) refuse(node, "it recurs over padding in time");
  time.is_uniform = false;
  return time;
}

bool StreamContext::is_zero(ValueId value) const {
  if (value == kNoValue) return true;
  if (value >= std::ssize(timings_) || !probes_[0].values[value].defined()) return false;
  const Tensor& known = probes_[0].values[value];
  const std::span bytes(static_cast<const char*>(known.raw()), known.bytes());
  return std::ranges::all_of(bytes, [](char byte) { return byte == 0; });
}

std::string StreamContext::refusal(const Node& node, std::string_view cause,
                                   bool looks_ahead) const {
  return message(describe(graph(), node), " cannot stream: ", cause,
                 looks_ahead ? ". Export a causal model, or run" : ". Run",
                 " whole sequences with Session.run.");
}

ValueId StreamContext::ints(const std::vector<int64_t>& values) {
  return step().add_constant(ints_tensor(values));
}

ValueId StreamContext::scalar(double number, DType dtype) {
  return step().add_constant(scalar_tensor(number, dtype));
}

ValueId StreamContext::slice(ValueId value, int axis, int64_t start, int64_t end) {
  return step().add_node("Slice", {value, ints({start}), ints({end}), ints({axis})});
}

Carried StreamContext::carry(AddedState state, ValueId initial) {
  Graph& graph = step();
  const auto add = [&](const AddedState& added) {
    graph.inputs.push_back(graph.add_value(added.name));
    graph.values.back().declared_dtype = added.dtype;
    graph.outputs.push_back(kNoValue);
    result_.states.push_back(added);
    result_.example.push_back(added.type_among(probes_[0].types));
    return Carried{graph.inputs.back(), graph.outputs.size() - 1};
  };
  state.dtype = type(state.like).dtype;
  Carried carried = add(state);
  if (is_zero(initial)) return carried;
  // With a flag for each element, a reset is zeros here too, whatever the initial value needs.
  state.name += "_started";
  state.dtype = DType::kBool;
  state.is_flag = true;
  const Carried started = add(state);
  set_next(started, graph.add_node("Or", {started.value, scalar(1, DType::kBool)}));
  carried.value = graph.add_node("Where", {started.value, carried.value, initial});
  return carried;
}

ValueId StreamContext::with_history(const Node& node, ValueId value, int64_t frames,
                                    ValueId initial, std::string_view role) {
  if (frames == 0) return value;
  const Timing& time = timing(node.inputs[0]);
  const int axis = time.at.axis;
  const Carried history = carry(
      {.name = state_name(node, role), .like = node.inputs[0], .axis = axis, .frames = frames},
      initial);
  const ValueId joined =
      step().add_node("Concat", {history.value, value}, {{"axis", int64_t{axis}}});
  // The next chunk starts with this one's extra frames, so its history ends before them.
  const int64_t extra = time.lead + time.trail;
  set_next(history, slice(joined, axis, -frames - extra, extra == 0 ? INT64_MAX : -extra));
  return joined;
}

void StreamContext::carry_output(Node& node, std::size_t input, std::size_t output,
                                 std::string_view role) {
  carry_output_as(node, input, output, state_name(node, role));
}

void StreamContext::carry_output_as(Node& node, std::size_t input, std::size_t output,
                                    std::string name) {
  set_timing(node.outputs[output], {.kind = Timing::Kind::kLatest});
  if (timing(node.input(input)).from_state) return;
  const Carried state =
      carry({.name = std::move(name), .like = node.outputs[output]}, node.input(input));
  set_next(state, node.outputs[output]);
  node.inputs.resize(std::max(node.inputs.size(), input + 1), kNoValue);
  node.inputs[input] = state.value;
}

std::string StreamContext::state_name(const Node& node, std::string_view role) const {
  return unused_name(message(graph().values[first_output(node)].name, ":", role));
}

std::string StreamContext::unused_name(std::string name) const {
  while (result_.step.find_value(name) != kNoValue) name += "_";
  return name;
}

}  // namespace recurra
