#pragma once

#include <memory>
#include <span>
#include <vector>

#include "stream/delayed_state.h"
#include "stream/stream_program.h"

namespace recurra {

/// What a Stream with StreamOptions::delay hands its calls to. It takes its sizes from the first
/// feeds, or from a saved state.
class DelayedStream {
 public:
  /// The first two must outlive it. `declared` is the program for the declared sizes, or null.
  DelayedStream(Session::Impl& session, const StreamPorts& ports, StreamCache::Entry declared);

  /// `feeds` are conformed.
  void step(std::span<const Tensor> feeds, OutputSink sink);
  /// DelayedState::prepare, for feeds that the stream has taken.
  std::set<std::string> prepare(std::span<const Tensor> largest, OutputTypes expect);
  void flush(OutputSink sink);
  int64_t delay() const;

  void reset() noexcept;
  void reset(std::span<const int64_t> rows);
  Feeds get_state() const;
  void set_state(const Feeds& state);

 private:
  struct Sized {
    StreamCache::Entry program;
    std::unique_ptr<DelayedState> state;
  };

  Sized sized_for(std::span<const TensorType> types) const;
  /// The first feed whose shape is not the state's, apart from time; or -1.
  int find_misfit(std::span<const Tensor> feeds) const;

  Session::Impl* session_;
  const StreamPorts* ports_;
  StreamCache::Entry declared_;
  /// Null until the sizes are known.
  Sized sized_;
  /// No step has run since the last reset.
  bool is_fresh_ = true;
};

}  // namespace recurra
