#include "stream/stream_ports.h"

#include <algorithm>

#include "base/error.h"
#include "session/feeds.h"

namespace recurra {
namespace {

bool has_name(std::span<const TensorInfo> infos, std::string_view name) {
  return std::ranges::find(infos, name, &TensorInfo::name) != infos.end();
}

// An input that shares the time axis's name would be fed whole with every chunk.
void require_all_time_axes(const StreamPorts& ports, const std::string& time_name) {
  for (const int slot : ports.input_slots) {
    const TensorInfo& info = ports.declared[slot];
    const auto dim = std::ranges::find(info.shape, time_name, &Dimension::name);
    if (!time_name.empty() && !ports.time_axes[slot] && dim != info.shape.end()) {
      fail("Input ", quote(info.name), " has the time axis ", quote(time_name),
           " too. Add it to time_axes, with axis ", dim - info.shape.begin(), ".");
    }
  }
}

}  // namespace

StreamPorts::StreamPorts(std::span<const TensorInfo> model_inputs,
                         std::span<const TensorInfo> model_outputs, const StreamOptions& options)
    : declared(model_inputs.begin(), model_inputs.end()),
      time_axes(model_inputs.size()),
      has_time(!options.time_axes.empty()),
      delays(options.delay),
      key(delays ? "delay " : "") {
  if (delays && (!has_time || !options.state.empty())) {
    fail(
        "A delay needs time_axes, and no state. The stream carries the state of the model's cells "
        "itself: feed the first value of a state input with each chunk, as any other input.");
  }
  const auto is_state = [&](int index, int StatePort::* side) {
    return std::ranges::find(states, index, side) != states.end();
  };
  for (const auto& [from, to] : options.state) {
    if (!has_name(model_outputs, from) && has_name(model_inputs, from) &&
        has_name(model_outputs, to)) {
      fail("state maps ", quote(from), " to ", quote(to),
           ". Swap them: map each output to its input.");
    }
    const int output = find_declared(model_outputs, from, "output");
    const int input = find_declared(model_inputs, to, "input");
    if (is_state(input, &StatePort::input)) {
      fail("state maps two outputs to the input ", quote(to), ". Give each its own input.");
    }
    if (!declared[input].has_shape) {
      declared[input].has_shape = model_outputs[output].has_shape;
      declared[input].shape = model_outputs[output].shape;
    }
    states.push_back({input, output});
    key += message(output, ">", input, " ");
  }
  for (int index = 0; index < std::ssize(model_inputs); ++index) {
    if (!is_state(index, &StatePort::input)) input_slots.push_back(index);
  }
  for (int index = 0; index < std::ssize(model_outputs); ++index) {
    if (!is_state(index, &StatePort::output)) output_slots.push_back(index);
  }

  for (const auto& [name, axis] : options.time_axes) {
    const int index = find_declared(model_inputs, name, "input");
    if (is_state(index, &StatePort::input)) {
      fail("Input ", quote(name), " is in both state and time_axes. State is not fed: choose one.");
    }
    time_axes[index] = axis;
    key += message(index, "@", axis, " ");
  }
  for (const int slot : input_slots) {
    TensorInfo& info = declared[slot];
    if (time_axes[slot] && info.has_shape) {
      Dimension& dim = info.shape[time_axis(slot, static_cast<int>(info.shape.size()))];
      dim.size = -1;
      require_all_time_axes(*this, dim.name);
    }
    inputs.push_back(info);
  }
  for (const int slot : output_slots) outputs.push_back(model_outputs[slot]);
}

int StreamPorts::input_index(std::string_view name, std::string_view setter) const {
  for (const StatePort& state : states) {
    if (declared[state.input].name == name) {
      fail("Input ", quote(name),
           " is state, which the stream holds. Leave it out of the feeds, or give it to ", setter,
           ".");
    }
  }
  return find_declared(inputs, name, "input");
}

int StreamPorts::time_axis(int index, int rank) const {
  const std::optional<int> axis = time_axes[index];
  if (!axis) return -1;
  if (*axis < -rank || *axis >= rank) {
    fail("time_axes gives axis ", *axis, " for input ", quote(declared[index].name), ", which has ",
         rank, " axes. Give one of those.");
  }
  return *axis < 0 ? *axis + rank : *axis;
}

}  // namespace recurra
