#pragma once

#include <array>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "recurra/stream.h"
#include "stream/stream_state.h"

namespace recurra {

class Stream::Impl {
 public:
  Impl(std::shared_ptr<Session::Impl> session, const StreamOptions& options);

  const StreamPorts& ports() const { return ports_; }
  /// Throws if `name` is state, which the caller does not feed.
  void refuse_state_feed(std::string_view name) const;

  /// `feeds` are conformed, and in order. `sink` may be asked for an output more than once.
  void step(std::span<const Tensor> feeds, OutputSink sink);
  /// Conforms `feed(index)` for each input, and steps into the stream's own memory.
  std::span<const Tensor> step(FunctionRef<Tensor(int)> feed);
  void reset() noexcept;
  void reset(std::span<const int64_t> rows);
  Feeds get_state() const;
  void set_state(const Feeds& state);

 private:
  /// The first step, which finds the sizes of the state.
  void start(std::span<const Tensor> feeds, OutputSink sink);
  void start_with(std::span<const Tensor> feeds, int64_t open_size, OutputSink sink);

  std::shared_ptr<Session::Impl> session_;
  StreamPorts ports_;
  /// Null if it could not be made without the feeds' sizes.
  StreamCache::Entry program_;
  /// Null until the first step.
  std::unique_ptr<StreamState> state_;
  /// No step has run since the last reset of all rows.
  bool is_fresh_ = true;
  /// What was set, and the rows reset since, while there is no `state_` to take them.
  Feeds pending_state_;
  std::vector<int64_t> pending_rows_;
  bool has_pending_ = false;

  std::vector<Tensor> feeds_;
  std::vector<Tensor> outputs_;
  /// Steps write to each side in turn, so that an output can be the next step's input.
  std::array<std::vector<ReusedTensor>, 2> output_memory_;
  int side_ = 0;
};

}  // namespace recurra
