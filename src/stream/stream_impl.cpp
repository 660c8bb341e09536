#include "stream/stream_impl.h"

#include <algorithm>
#include <utility>

#include "session/feeds.h"
#include "stream/block_plans.h"
#include "stream/saved_state.h"

namespace recurra {

Stream::Impl::Impl(std::shared_ptr<Session::Impl> session, const StreamOptions& options)
    : session_(std::move(session)),
      ports_(session_->inputs(), session_->outputs(), options),
      program_(StreamProgram::for_declared(*session_, ports_)),
      feeds_(ports_.inputs.size()) {
  if (ports_.delays) delayed_ = std::make_unique<DelayedStream>(*session_, ports_, program_);
  for (auto& side : output_memory_) side.resize(ports_.outputs.size());
  for (auto& side : outputs_) side.resize(ports_.outputs.size());
  for (std::size_t i = 0; i < ports_.outputs.size() && program_; ++i) {
    std::vector<Dimension>& dims = ports_.outputs[i].shape;
    const int axis = program_->output_time_axis(ports_.output_slots[i]);
    if (axis >= 0 && axis < std::ssize(dims)) dims[axis].size = -1;
  }
}

void Stream::Impl::start_with(std::span<const Tensor> feeds, int64_t open_size, OutputSink sink) {
  std::vector<TensorType> types(ports_.declared.size());
  for (std::size_t i = 0; i < feeds.size(); ++i) {
    types[ports_.input_slots[i]] = {feeds[i].dtype(), feeds[i].shape()};
  }
  for (const StatePort& port : ports_.states) {
    const TensorInfo& info = ports_.declared[port.input];
    TensorType& type = types[port.input] = {info.dtype, {}};
    if (has_pending_) {
      type.shape = pending_state_.at(info.name).shape();
      continue;
    }
    if (!info.has_shape) {
      fail("The model declares no shape for the state ", quote(info.name),
           ". Give its first value to set_state.");
    }
    for (const Dimension& dim : info.shape) {
      const int64_t size =
          dim.size >= 0 ? dim.size : size_of_dimension(dim.name, ports_.inputs, feeds);
      type.shape.push_back(size >= 0 ? size : open_size);
    }
  }
  const StreamCache::Entry program = program_ && !program_->is_specialised()
                                         ? program_
                                         : StreamProgram::for_types(*session_, ports_, types);
  check_chunk(ports_, feeds, program->chunk_multiple());
  auto state = std::make_unique<StreamState>(program, ports_, std::move(types));
  if (has_pending_) {
    state->assign(pending_state_);
    state->reset(pending_rows_);
  }
  state->advance(feeds, sink);
  pieces_.reset();
  state_ = std::move(state);
}

void Stream::Impl::start(std::span<const Tensor> feeds, OutputSink sink) {
  const std::vector<int64_t> sizes =
      has_pending_ ? std::vector<int64_t>{1} : open_state_sizes(session_->source(), ports_, feeds);
  std::string first_failure;
  for (const int64_t size : sizes) {
    try {
      start_with(feeds, size, sink);
      has_pending_ = false;
      pending_state_.clear();
      return;
    } catch (const Error& error) {
      if (sizes.size() == 1) throw;
      if (first_failure.empty()) first_failure = error.what();
    }
  }
  fail(first_failure, " (The model leaves sizes of its state open, and none of ", sizes,
       " fits. If the feeds are right, give the first state to set_state.)");
}

void Stream::Impl::step(std::span<const Tensor> feeds, OutputSink sink) {
  if (delayed_) return delayed_->step(feeds, sink);
  repeats_outputs_ = false;
  if (!state_ || has_pending_) {
    start(feeds, sink);
  } else if (pieces_ && pieces_->cuts(feeds)) {
    pieces_->advance(feeds, sink);
  } else {
    try {
      state_->advance(feeds, sink);
    } catch (const Error&) {
      if (!is_fresh_ || state_->fits(feeds)) throw;
      start(feeds, sink);
    }
  }
  is_fresh_ = false;
}

std::span<const Tensor> Stream::Impl::step(FunctionRef<Tensor(int)> feed) {
  for (int i = 0; i < std::ssize(feeds_); ++i) feeds_[i] = conform_feed(ports_.inputs[i], feed(i));
  std::vector<ReusedTensor>& memory = output_memory_[1 - side_];
  step(feeds_, [&](int index, const TensorType& type) { return memory[index].reset(type); });
  repeats_outputs_ = repeats(feeds_);
  // Held any longer, a feed might be freed here rather than by its owner.
  std::ranges::fill(feeds_, Tensor());
  return own_outputs();
}

std::span<const Tensor> Stream::Impl::flush() {
  if (!delayed_)
    fail("A stream without a delay holds no frames back. Call reset() to start afresh.");
  std::vector<ReusedTensor>& memory = output_memory_[1 - side_];
  delayed_->flush([&](int index, const TensorType& type) { return memory[index].reset(type); });
  return own_outputs();
}

std::span<const Tensor> Stream::Impl::own_outputs() {
  const std::vector<ReusedTensor>& memory = output_memory_[1 - side_];
  for (std::size_t i = 0; i < memory.size(); ++i) {
    const Tensor& made = outputs_[1 - side_][i] = memory[i].view();
    output_memory_[side_][i].reset({made.dtype(), made.shape()});
    outputs_[side_][i] = output_memory_[side_][i].view();
  }
  side_ = 1 - side_;
  return outputs_[side_];
}

std::vector<std::string> Stream::Impl::prepare(std::span<const Tensor> largest) {
  std::vector<std::string> gaps;
  if (const int threads = session_->program().settings().threads; threads > 1) {
    gaps.push_back(message("The session has ", threads,
                           " threads, and a step may wake and wait for the others. Load the model "
                           "with threads = 1."));
  }
  if (session_->program().settings().limits.max_call_seconds != 0) {
    gaps.emplace_back(
        "The limit max_call_seconds has each step read the clock, which may be a system call. "
        "Load the model without it.");
  }
  // Copies, as the feeds may be this stream's outputs.
  std::vector<Tensor> feeds;
  for (std::size_t i = 0; i < largest.size(); ++i) {
    const TensorInfo& info = ports_.inputs[i];
    feeds.push_back(conform_feed(info, largest[i]).clone());
    if (feeds[i].dtype() == largest[i].dtype()) continue;
    gaps.push_back(message("Input ", quote(info.name), " is ", largest[i].dtype(),
                           ", and each step converts it into new memory. Feed ", info.dtype, "."));
  }
  const Feeds before = get_state();
  step([&](int index) { return feeds[index]; });
  set_state(before);
  repeats_outputs_ = false;
  const auto expect = [&](int index, const TensorType& type) {
    for (auto& side : output_memory_) side[index].reset(type);
  };
  BlockPlans plans = delayed_ ? BlockPlans{.gaps = delayed_->prepare(feeds, expect)}
                              : plan_blocks(*state_, ports_, feeds, expect);
  pieces_ = std::move(plans.pieces);
  gaps.insert(gaps.end(), plans.gaps.begin(), plans.gaps.end());
  return gaps;
}

void Stream::Impl::reset() noexcept {
  if (delayed_) delayed_->reset();
  if (state_) state_->reset();
  is_fresh_ = true;
  has_pending_ = false;
}

void Stream::Impl::reset(std::span<const int64_t> rows) {
  if (delayed_) return delayed_->reset(rows);
  const auto negative = std::ranges::find_if(rows, [](int64_t row) { return row < 0; });
  if (negative != rows.end()) fail("Row ", *negative, " is out of range. Count rows from 0.");
  if (has_pending_) {
    pending_rows_.insert(pending_rows_.end(), rows.begin(), rows.end());
  } else if (!is_fresh_) {
    state_->reset(rows);
  }
}

Feeds Stream::Impl::get_state() const {
  if (delayed_) return delayed_->get_state();
  if (!has_pending_) return is_fresh_ ? Feeds() : state_->copy();
  if (!pending_rows_.empty()) {
    return with_rows_reset(*session_, ports_, program_, pending_state_, pending_rows_);
  }
  Feeds state;
  for (const auto& [name, tensor] : pending_state_) state[name] = tensor.clone();
  return state;
}

void Stream::Impl::set_state(const Feeds& state) {
  if (delayed_) return delayed_->set_state(state);
  if (state.empty()) {
    reset();
    return;
  }
  if (state_ && state_->fits(state)) {
    state_->assign(state);
    is_fresh_ = false;
    has_pending_ = false;
    return;
  }
  pending_state_ = conform_state(ports_, program_.get(), state);
  pending_rows_.clear();
  has_pending_ = true;
}

}  // namespace recurra
