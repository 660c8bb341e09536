#include "stream/delayed_stream.h"

#include <utility>

#include "plan/call_limits.h"
#include "session/feeds.h"
#include "stream/stream_state.h"

namespace recurra {

DelayedStream::DelayedStream(Session::Impl& session, const StreamPorts& ports,
                             StreamCache::Entry declared)
    : session_(&session), ports_(&ports), declared_(std::move(declared)) {}

DelayedStream::Sized DelayedStream::sized_for(std::span<const TensorType> types) const {
  StreamCache::Entry program = StreamProgram::for_types(*session_, *ports_, types);
  auto state = std::make_unique<DelayedState>(program->delayed());
  return {std::move(program), std::move(state)};
}

int DelayedStream::find_misfit(std::span<const Tensor> feeds) const {
  const Stages& stages = sized_.state->stages();
  for (int feed = 0; feed < std::ssize(feeds); ++feed) {
    const auto [is_flow, place] = stages.inputs[feed];
    TensorType type{feeds[feed].dtype(), feeds[feed].shape()};
    if (is_flow && stages.flows[place].axis < type.shape.rank())
      type.shape[stages.flows[place].axis] = 0;
    if (type != (is_flow ? stages.flows[place].type : stages.registers[place].type)) return feed;
  }
  return -1;
}

void DelayedStream::step(std::span<const Tensor> feeds, OutputSink sink) {
  const int64_t frames = check_chunk(*ports_, feeds, 1);
  const int misfit = sized_.state ? find_misfit(feeds) : 0;
  const auto advance = [&](DelayedState& state) {
    call_within_limits(session_->program().settings(), [&] { state.advance(feeds, frames, sink); });
  };
  if (misfit < 0) {
    advance(*sized_.state);
  } else if (is_fresh_) {
    Sized other = sized_for(types_of(feeds));
    advance(*other.state);
    std::swap(sized_, other);
  } else {
    fail(
        "Input ", quote(ports_->inputs[misfit].name), " has shape ", feeds[misfit].shape(),
        ", but the stream's state is for other sizes. Keep the batch size, or call reset() first.");
  }
  is_fresh_ = false;
}

std::set<std::string> DelayedStream::prepare(std::span<const Tensor> largest, OutputTypes expect) {
  return sized_.state->prepare(check_chunk(*ports_, largest, 1), expect);
}

void DelayedStream::flush(OutputSink sink) {
  if (!sized_.state) {
    std::vector<TensorType> types;
    for (const TensorInfo& info : ports_->inputs) {
      if (!info.has_shape) {
        fail("The model declares no shape for ", quote(info.name), ". Call step before flush.");
      }
      Shape& shape = types.emplace_back(TensorType{info.dtype, {}}).shape;
      for (const Dimension& dim : info.shape) shape.push_back(dim.size < 0 ? 1 : dim.size);
    }
    sized_ = sized_for(types);
  }
  call_within_limits(session_->program().settings(), [&] { sized_.state->flush(sink); });
  is_fresh_ = true;
}

int64_t DelayedStream::delay() const {
  const StreamCache::Entry& program = sized_.program ? sized_.program : declared_;
  if (!program) fail("The delay depends on sizes that the model leaves open. Call step first.");
  return program->delayed().delay();
}

void DelayedStream::reset() noexcept {
  if (sized_.state) sized_.state->reset();
  is_fresh_ = true;
}

void DelayedStream::reset(std::span<const int64_t> rows) {
  if (rows.empty() || is_fresh_) return;
  fail(
      "The rows of a stream with a delay start and end together. Call reset() for all, or give "
      "each row a stream of its own.");
}

Feeds DelayedStream::get_state() const { return is_fresh_ ? Feeds() : sized_.state->copy(); }

void DelayedStream::set_state(const Feeds& state) {
  if (state.empty()) {
    reset();
    return;
  }
  std::vector<TensorType> types;
  for (const TensorInfo& info : ports_->inputs) {
    const auto found = state.find(info.name);
    if (found == state.end()) {
      fail("The state lacks ", quote(info.name),
           ". Give all that get_state gave, for a stream with a delay.");
    }
    const Tensor input = conform_feed(info, found->second);
    types.push_back({input.dtype(), input.shape()});
  }
  Sized other = sized_for(types);
  other.state->assign(state);
  std::swap(sized_, other);
  is_fresh_ = false;
}

}  // namespace recurra
