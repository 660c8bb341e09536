#pragma once

#include <array>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "recurra/stream.h"
#include "stream/delayed_stream.h"
#include "stream/pieces.h"
#include "stream/stream_state.h"

namespace recurra {

class Stream::Impl {
 public:
  Impl(std::shared_ptr<Session::Impl> session, const StreamOptions& options);

  const StreamPorts& ports() const { return ports_; }

  /// `feeds` are conformed, and in order. `sink` may be asked for an output more than once.
  void step(std::span<const Tensor> feeds, OutputSink sink);
  /// Conforms `feed(index)` for each input, and steps into the stream's own memory.
  std::span<const Tensor> step(FunctionRef<Tensor(int)> feed);
  /// Whether any tensors are feeds like the last step's, and so need no checks.
  bool repeats(std::span<const Tensor> feeds) const {
    return state_ && !has_pending_ && state_->repeats(feeds);
  }
  /// Whether the stream's own outputs have the types that feeds which repeat will give.
  bool repeats_outputs() const { return repeats_outputs_; }
  /// `step`, when both hold.
  std::span<const Tensor> repeat(std::span<const Tensor> feeds) {
    const std::vector<Tensor>& outputs = outputs_[1 - side_];
    state_->repeat(feeds, [&](int index) { return outputs[index].raw(); });
    side_ = 1 - side_;
    is_fresh_ = false;
    return outputs;
  }
  std::vector<std::string> prepare(std::span<const Tensor> largest);
  std::span<const Tensor> flush();
  int64_t delay() const { return delayed_ ? delayed_->delay() : 0; }
  void reset() noexcept;
  void reset(std::span<const int64_t> rows);
  Feeds get_state() const;
  void set_state(const Feeds& state);

 private:
  /// Gives the outputs in the side of `output_memory_` that was just written, and changes sides.
  std::span<const Tensor> own_outputs();
  /// The first step, which finds the sizes of the state.
  void start(std::span<const Tensor> feeds, OutputSink sink);
  void start_with(std::span<const Tensor> feeds, int64_t open_size, OutputSink sink);

  std::shared_ptr<Session::Impl> session_;
  StreamPorts ports_;
  /// Null if it could not be made without the feeds' sizes.
  StreamCache::Entry program_;
  /// Null without StreamOptions::delay. With it, it holds all the state.
  std::unique_ptr<DelayedStream> delayed_;
  /// Null until the first step.
  std::unique_ptr<StreamState> state_;
  /// Null unless `prepare` has chosen to cut blocks.
  std::unique_ptr<Pieces> pieces_;
  /// No step has run since the last reset of all rows.
  bool is_fresh_ = true;
  /// What was set, and the rows reset since, while there is no `state_` to take them.
  Feeds pending_state_;
  std::vector<int64_t> pending_rows_;
  bool has_pending_ = false;

  std::vector<Tensor> feeds_;
  /// Steps write to each side in turn, so that an output can be the next step's input.
  std::array<std::vector<ReusedTensor>, 2> output_memory_;
  std::array<std::vector<Tensor>, 2> outputs_;
  int side_ = 0;
  bool repeats_outputs_ = false;
};

}  // namespace recurra
