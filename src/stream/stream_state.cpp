#include "stream/stream_state.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "plan/prepare.h"
#include "session/feeds.h"
#include "stream/saved_state.h"

namespace recurra {

int64_t check_chunk(const StreamPorts& ports, std::span<const Tensor> feeds, int64_t multiple) {
  int first = -1;
  int64_t length = 0;
  for (int feed = 0; feed < std::ssize(feeds); ++feed) {
    const Shape& shape = feeds[feed].shape();
    const int axis = ports.time_axis(ports.input_slots[feed], shape.rank());
    if (axis < 0) continue;
    if (first < 0) {
      first = feed;
      length = shape[axis];
    } else if (shape[axis] != length) {
      fail("Input ", quote(ports.inputs[feed].name), " has ", shape[axis], " frames but ",
           quote(ports.inputs[first].name), " has ", length, ". Feed chunks of one length.");
    }
  }
  if (length % multiple != 0) {
    fail("Input ", quote(ports.inputs[first].name), " has ", length,
         " frames, and the model takes strides in time. Feed a multiple of ", multiple, " frames.");
  }
  return length;
}

StreamState::StreamState(StreamCache::Entry program, const StreamPorts& ports,
                         std::vector<TensorType> types)
    : program_(std::move(program)),
      ports_(&ports),
      executor_(program_->program(), Executor::Planning::kAhead),
      types_(std::move(types)),
      state_ports_(ports.states) {
  const Graph& graph = program_->graph();
  time_axes_.assign(graph.inputs.size(), -1);
  for (const int slot : ports.input_slots) {
    time_axes_[slot] = ports.time_axis(slot, types_[slot].shape.rank());
  }
  const std::vector<TensorType> added = program_->added_types(typical_types());
  auto output = static_cast<int>(graph.outputs.size() - added.size());
  for (std::size_t i = 0; i < added.size(); ++i) {
    state_ports_.push_back(
        {static_cast<int>(types_.size()), output++, true, program_->added_states()[i].is_flag});
    types_.push_back(added[i]);
  }

  rows_ = find_batch_rows(*program_, ports, typical_types(), state_ports_);

  inputs_.resize(types_.size());
  routes_.resize(graph.outputs.size());
  for (int i = 0; i < std::ssize(ports.output_slots); ++i) routes_[ports.output_slots[i]] = i;
  const Limits& limits = program_->program().settings().limits;
  for (const StatePort& port : state_ports_) {
    const TensorType& type = types_[port.input];
    const std::string& name = graph.values[graph.inputs[port.input]].name;
    routes_[port.output] = ~static_cast<int>(states_.size());
    states_.push_back({name, {zeros_within(type, limits), zeros_within(type, limits)}});
  }
}

std::vector<TensorType> StreamState::typical_types() const {
  std::vector<TensorType> types = types_;
  for (const int slot : ports_->input_slots) {
    if (time_axes_[slot] >= 0) types[slot].shape[time_axes_[slot]] = 2 * program_->chunk_multiple();
  }
  return types;
}

bool StreamState::fits(int feed, const Shape& shape) const {
  const int slot = ports_->input_slots[feed];
  const Shape& first = types_[slot].shape;
  if (shape.rank() != first.rank()) return false;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] != first[axis] && axis != time_axes_[slot]) return false;
  }
  return true;
}

bool StreamState::fits(std::span<const Tensor> feeds) const {
  for (int feed = 0; feed < std::ssize(feeds); ++feed) {
    if (!fits(feed, feeds[feed].shape())) return false;
  }
  return true;
}

void StreamState::fail_resized(int feed, const Shape& shape) const {
  fail("Input ", quote(ports_->inputs[feed].name), " has shape ", shape,
       ", but the stream's state is for ", types_[ports_->input_slots[feed]].shape,
       ". Keep the batch size, or call reset() first.");
}

void StreamState::check_feeds(std::span<const Tensor> feeds) const {
  for (int feed = 0; feed < std::ssize(feeds); ++feed) {
    const Shape& shape = feeds[feed].shape();
    // Without time axes, any size but that of the batch may be the chunk's length.
    const bool counts_rows = rows_.count > 1 && ports_->input_slots[feed] == rows_.input;
    if (ports_->has_time
            ? !fits(feed, shape)
            : counts_rows && (shape.rank() <= rows_.axis || shape[rows_.axis] != rows_.count)) {
      fail_resized(feed, shape);
    }
  }
}

bool StreamState::give_no_frames(OutputSink sink) {
  const auto lacks_time = [&](int slot) { return program_->output_time_axis(slot) < 0; };
  if (std::ranges::any_of(ports_->output_slots, lacks_time)) return false;
  if (output_types_.empty()) {
    output_types_ = program_->output_types(
        std::span<const TensorType>(typical_types()).first(ports_->declared.size()));
  }
  for (const int slot : ports_->output_slots) {
    TensorType& type = output_types_[slot];
    type.shape[program_->output_time_axis(slot)] = 0;
    sink(routes_[slot], type);
  }
  return true;
}

void* StreamState::output_memory(int index, const TensorType& type, OutputSink sink) {
  if (routes_[index] >= 0) return sink(routes_[index], type);
  const Carried& state = states_[~routes_[index]];
  const Tensor& next = state.sides[1 - side_];
  if (type.dtype != next.dtype() || type.shape != next.shape()) {
    const Graph& graph = program_->graph();
    fail_unlike_state(state.name, {next.dtype(), next.shape()},
                      graph.values[graph.outputs[index]].name, type);
  }
  return next.raw();
}

void StreamState::lend_inputs(std::span<const Tensor> feeds) {
  const auto lend = [&](int slot, const Tensor& tensor) {
    inputs_[slot] = Tensor::borrow(tensor.dtype(), tensor.shape(), tensor.raw());
  };
  for (std::size_t i = 0; i < feeds.size(); ++i) lend(ports_->input_slots[i], feeds[i]);
  for (std::size_t i = 0; i < states_.size(); ++i)
    lend(state_ports_[i].input, states_[i].sides[side_]);
}

Executor::Prepared StreamState::prepare(std::span<const Tensor> feeds) {
  replay_ = {};
  if (ports_->has_time && check_chunk(*ports_, feeds, 1) == 0 &&
      give_no_frames([](int /*index*/, const TensorType& /*type*/) -> void* { return nullptr; }))
    return {};
  lend_inputs(feeds);
  Executor::Prepared prepared = executor_.prepare(inputs_);
  for (std::vector<TensorType>& types : prepared.output_types) {
    std::vector<TensorType> own;
    for (const int slot : ports_->output_slots) own.push_back(types[slot]);
    types = std::move(own);
  }
  return prepared;
}

void StreamState::advance(std::span<const Tensor> feeds, OutputSink sink) {
  if (repeats(feeds)) {
    repeat(feeds, [&](int index) {
      return sink(index, replay_.output_type(ports_->output_slots[index]));
    });
    return;
  }
  replay_ = {};
  check_feeds(feeds);
  if (ports_->has_time && check_chunk(*ports_, feeds, program_->chunk_multiple()) == 0 &&
      give_no_frames(sink))
    return;
  lend_inputs(feeds);
  CallState call{.random_key = steps_};
  try {
    executor_.run(
        inputs_,
        [&](int index, const TensorType& type) { return output_memory(index, type, sink); }, call);
  } catch (const Error& error) {
    if (fits(feeds)) throw;
    fail(error.what(),
         " The feeds' shapes are not those of the stream's first step: call reset() "
         "before the batch size changes.");
  }
  replay_ = executor_.replay();
  side_ = 1 - side_;
  ++steps_;
}

void StreamState::reset() noexcept {
  for (const Carried& state : states_) {
    std::memset(state.sides[side_].raw(), 0, state.sides[side_].bytes());
  }
}

void StreamState::reset(std::span<const int64_t> rows) {
  if (rows.empty()) return;
  if (rows_.count == 0) {
    fail(
        "The rows cannot be reset one by one: no axis of the inputs passes into every state apart "
        "from the others. Call reset() for all, or export the model with a dynamic batch axis.");
  }
  for (const int64_t row : rows) {
    if (row < 0 || row >= rows_.count) {
      fail("Row ", row, " is out of range for a batch of ", rows_.count, ". Give rows from 0 to ",
           rows_.count - 1, ".");
    }
  }
  if (rows_.count == 1) {
    reset();
    return;
  }
  for (std::size_t i = 0; i < states_.size(); ++i) {
    const Tensor& state = states_[i].sides[side_];
    const AxisPosition at = rows_.in_states[i];
    const int64_t run_bytes =
        dense_strides(state.shape())[at.axis] * at.inner * size_of(state.dtype());
    const int64_t bytes = state.bytes();
    for (const int64_t row : rows) {
      for (int64_t offset = row * run_bytes; offset + run_bytes <= bytes && run_bytes > 0;
           offset += rows_.count * run_bytes) {
        std::memset(static_cast<char*>(state.raw()) + offset, 0, run_bytes);
      }
    }
  }
}

Feeds StreamState::copy() const {
  Feeds state;
  for (const Carried& carried : states_) state[carried.name] = carried.sides[side_].clone();
  return state;
}

void StreamState::copy_into(const Feeds& state) const {
  for (const Carried& own : states_) {
    std::memcpy(state.find(own.name)->second.raw(), own.sides[side_].raw(),
                own.sides[side_].bytes());
  }
}

bool StreamState::fits(const Feeds& state) const {
  return state.size() == states_.size() && std::ranges::all_of(states_, [&](const Carried& own) {
           const auto given = state.find(own.name);
           return given != state.end() && given->second.dtype() == own.sides[0].dtype() &&
                  given->second.shape() == own.sides[0].shape() && given->second.raw() != nullptr;
         });
}

void StreamState::assign(const Feeds& state) {
  if (!fits(state)) {
    std::vector<std::string> needed;
    for (const Carried& own : states_)
      needed.push_back(message(quote(own.name), " ", own.sides[0].shape()));
    fail("The state that was set does not fit these feeds, which need: ", needed,
         ". Feed the batch size that it was saved with, or call reset().");
  }
  for (const Carried& own : states_) {
    std::memcpy(own.sides[side_].raw(), state.find(own.name)->second.raw(),
                own.sides[side_].bytes());
  }
}

}  // namespace recurra
