#include "stream/pool_batch.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "ops/shapes.h"
#include "plan/prepare.h"
#include "session/feeds.h"
#include "stream/saved_state.h"
#include "stream/stream_state.h"

namespace recurra {
namespace {

/// Makes `slices`, whose type is set, those of a dense tensor that joins `count` of them.
void point_into(Slices& slices, Joint joint, void* joined, int64_t count) {
  const Shape& one = slices.type.shape;
  slices.strides = dense_strides(joint.joined(one, count));
  slices.is_shared = joint.kind == Joint::Kind::kShared;
  int64_t stride = 0;
  if (joint.kind == Joint::Kind::kConcatenated)
    stride = slices.strides[joint.axis] * one[joint.axis];
  if (joint.kind == Joint::Kind::kStacked) {
    stride = slices.strides[joint.axis];
    slices.strides.erase(joint.axis);
  }
  const int64_t stride_bytes = one.elements() == 0 ? 0 : stride * size_of(slices.type.dtype);
  slices.addresses.resize(slices.is_shared ? 1 : count);
  for (int64_t row = 0; row < std::ssize(slices.addresses); ++row) {
    slices.addresses[row] = static_cast<char*>(joined) + row * stride_bytes;
  }
}

}  // namespace

PoolBatch::PoolBatch(Session::Impl& session, const StreamPorts& ports, StreamCache::Entry program,
                     PoolRows rows)
    : ports_(&ports),
      rows_(std::move(rows)),
      program_(program && !program->is_specialised()
                   ? std::move(program)
                   : StreamProgram::for_types(session, ports, rows_.input_types)),
      executor_(program_->program()),
      inputs_(program_->graph().inputs.size()),
      outputs_(program_->graph().outputs.size()) {
  std::vector<TensorType> types = rows_.input_types;
  for (const int slot : ports.input_slots) {
    const int axis = ports.time_axis(slot, types[slot].shape.rank());
    if (axis >= 0) types[slot].shape[axis] = 2 * program_->chunk_multiple();
  }
  std::vector<StatePort> state_ports = ports.states;
  const std::vector<TensorType> added = program_->added_types(types);
  auto output = static_cast<int>(outputs_.size() - added.size());
  for (const TensorType& type : added) {
    state_ports.push_back({static_cast<int>(types.size()), output++});
    types.push_back(type);
  }
  const Graph& graph = program_->graph();
  for (const StatePort& port : state_ports) {
    const TensorType& type = types[port.input];
    states_.push_back({graph.values[graph.inputs[port.input]].name, port, type, row_bytes_});
    const int64_t bytes = zeros_within(type, program_->program().settings().limits).bytes();
    row_bytes_ += round_up(bytes, sizeof(double));
    inputs_[port.input] = {type, dense_strides(type.shape), {}};
    outputs_[port.output].strides = dense_strides(type.shape);
  }
}

Feeds PoolBatch::read(const std::byte* row) const {
  Feeds state;
  for (const Carried& own : states_) {
    state[own.name] =
        Tensor::borrow(own.type.dtype, own.type.shape, row + own.offset_bytes).clone();
  }
  return state;
}

void PoolBatch::write(const Feeds& state, std::byte* row) const {
  for (const Carried& own : states_) {
    const auto given = state.find(own.name);
    if (state.size() != states_.size() || given == state.end() ||
        TensorType{given->second.dtype(), given->second.shape()} != own.type) {
      std::vector<std::string> needed;
      for (const Carried& each : states_)
        needed.push_back(message(quote(each.name), " ", each.type.shape));
      fail("The saved state does not fit the pool's streams, which have: ", needed,
           ". Give that of one stream of the same model and options.");
    }
    std::memcpy(row + own.offset_bytes, given->second.raw(), given->second.bytes());
  }
}

Tensor PoolBatch::take_feed(int feed, const Tensor& tensor, int64_t count) {
  const int slot = ports_->input_slots[feed];
  const TensorInfo& info = ports_->inputs[feed];
  const Joint joint = rows_.inputs[feed];
  const Shape& given = tensor.shape();
  // Without time axes, any open size may be the chunk's length.
  Shape one = rows_.input_types[slot].shape;
  const int added = joint.kind == Joint::Kind::kStacked ? 1 : 0;
  for (int axis = 0; axis < one.rank() && given.rank() == one.rank() + added; ++axis) {
    const bool is_free = ports_->has_time ? axis == ports_->time_axis(slot, one.rank())
                                          : !info.has_shape || info.shape[axis].size < 0;
    if (is_free && (joint.kind != Joint::Kind::kConcatenated || axis != joint.axis)) {
      one[axis] = given[axis + added];
    }
  }
  if (const Shape needed = joint.joined(one, count); given != needed) {
    fail("Input ", quote(info.name), " has shape ", given, ", but a step of ", count,
         count == 1 ? " stream" : " streams", " takes ", needed, ". ",
         joint.kind == Joint::Kind::kShared
             ? "Feed it once, for all."
             : message("Feed one row for each, along axis ", joint.axis, "."));
  }
  inputs_[slot].type = {tensor.dtype(), one};
  point_into(inputs_[slot], joint, tensor.raw(), count);
  return Tensor::borrow(tensor.dtype(), one, nullptr);
}

bool PoolBatch::give_nothing(int64_t count, OutputSink sink) const {
  const auto lacks_time = [&](int slot) { return program_->output_time_axis(slot) < 0; };
  if (count > 0 && std::ranges::any_of(ports_->output_slots, lacks_time)) return false;
  for (int index = 0; index < std::ssize(rows_.outputs); ++index) {
    TensorType type = rows_.output_types[index];
    const int axis = program_->output_time_axis(ports_->output_slots[index]);
    if (axis >= 0) type.shape[axis] = 0;
    sink(index, {type.dtype, rows_.outputs[index].joined(type.shape, count)});
  }
  return true;
}

void PoolBatch::place_outputs(std::span<std::byte* const> rows, bool in_place, OutputSink sink) {
  const int64_t count = std::ssize(rows);
  auto* const staged =
      static_cast<std::byte*>(in_place ? nullptr : staged_.reserve(count * row_bytes_));
  for (const Carried& state : states_) {
    Slices& next = outputs_[state.port.output];
    if (next.type != state.type) {
      const Graph& graph = program_->graph();
      fail_unlike_state(state.name, state.type, graph.values[graph.outputs[state.port.output]].name,
                        next.type);
    }
    next.addresses.resize(count);
    for (int64_t row = 0; row < count; ++row) {
      next.addresses[row] = (in_place ? rows[row] : staged + row * row_bytes_) + state.offset_bytes;
    }
  }
  for (int index = 0; index < std::ssize(rows_.outputs); ++index) {
    Slices& output = outputs_[ports_->output_slots[index]];
    const auto& [dtype, shape] = output.type;
    const bool keeps_rank = shape.rank() == rows_.output_types[index].shape.rank();
    const Joint joint = keeps_rank ? rows_.outputs[index] : Joint{Joint::Kind::kStacked};
    point_into(output, joint, sink(index, {dtype, joint.joined(shape, count)}), count);
  }
}

void PoolBatch::advance(std::span<std::byte* const> rows, std::span<const Tensor> feeds,
                        OutputSink sink) {
  const int64_t count = std::ssize(rows);
  std::vector<Tensor> single(feeds.size());
  for (int feed = 0; feed < std::ssize(feeds); ++feed) {
    single[feed] = take_feed(feed, feeds[feed], count);
  }
  const bool has_no_frames =
      ports_->has_time && check_chunk(*ports_, single, program_->chunk_multiple()) == 0;
  if ((count == 0 || has_no_frames) && give_nothing(count, sink)) return;
  for (const Carried& state : states_) {
    std::vector<void*>& addresses = inputs_[state.port.input].addresses;
    addresses.resize(count);
    for (int64_t row = 0; row < count; ++row) addresses[row] = rows[row] + state.offset_bytes;
  }
  bool is_staged = false;
  executor_.run(count, inputs_, outputs_, [&](bool may_overwrite) {
    is_staged = !may_overwrite;
    place_outputs(rows, may_overwrite, sink);
  });
  for (int64_t row = 0; is_staged && row < count; ++row) {
    std::memcpy(rows[row], static_cast<std::byte*>(staged_.data()) + row * row_bytes_, row_bytes_);
  }
}

}  // namespace recurra
