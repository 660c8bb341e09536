#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "recurra/session.h"
#include "recurra/tensor.h"

namespace recurra {

/// What a stream carries from step to step. Give either, or both.
struct StreamOptions {
  /// Maps each state output to the input that takes it on the next step. State starts as zeros.
  std::map<std::string, std::string> state = {};
  /// For a whole-sequence model: the time axis of each input that is fed in chunks. The stream
  /// carries cell state and convolution history, and refuses a model that looks ahead.
  std::map<std::string, int> time_axes = {};
  /// With `time_axes` alone: the model may look a bounded way ahead, and chunks have any length. A
  /// step gives the frames that have become final, and `flush` the rest.
  bool delay = false;
};

/// A model fed piece by piece, made by Session::stream. It shares the session's weights, and may
/// outlive it. One thread at a time may use a stream.
///
/// After `prepare`, a step or a reset makes no allocation, lock, plan or system call.
class Stream {
 public:
  /// Private to the engine.
  class Impl;
  explicit Stream(std::unique_ptr<Impl> impl) noexcept;
  Impl& impl() const noexcept { return *impl_; }

  Stream(Stream&& other) noexcept;
  Stream& operator=(Stream&& other) noexcept;
  ~Stream();

  /// The model's inputs and outputs that are not state.
  const std::vector<TensorInfo>& inputs() const noexcept;
  const std::vector<TensorInfo>& outputs() const noexcept;
  /// The position in `inputs()`. Throws if the name is that of state, or of no input.
  int input_index(std::string_view name) const;

  /// Gets ready for real time: for every block up to the size of `largest`, which are feeds as for
  /// `step`, and for both sides of each If. It runs the model on them, and leaves the state as it
  /// was, but not the outputs. Gives the reasons, each with its mend, why a step may allocate, lock
  /// or plan all the same: none, if the promise holds.
  [[nodiscard]] std::vector<std::string> prepare(std::span<const Tensor> largest);

  /// Takes one chunk, in the order of `inputs()`, and gives the outputs in the order of
  /// `outputs()`. Their memory is the stream's, and lasts until the next step returns: clone what
  /// must last longer. A step that throws leaves the state as it was.
  std::span<const Tensor> step(std::span<const Tensor> inputs);
  std::span<const Tensor> step(const Feeds& feeds);
  /// The same into the caller's tensors, as Session::run_into.
  void step_into(std::span<const Tensor> inputs, std::span<Tensor> outputs);

  /// With StreamOptions::delay: ends the sequence, gives the frames that were waiting for more of
  /// it, and resets the stream. The memory is as `step`'s.
  std::span<const Tensor> flush();
  /// How many input frames, at most, an output frame waits for beyond its own first one: 2 for a
  /// centred convolution of 5. It is 0 without StreamOptions::delay.
  std::int64_t delay() const;

  /// Starts every row afresh. The next step may have another batch size.
  void reset() noexcept;
  /// Starts these rows of the batch afresh, and leaves the others as they are.
  void reset(std::span<const std::int64_t> rows);

  /// A copy of the state, by name; empty before the first step.
  Feeds get_state() const;
  /// Goes on from what `get_state` gave, in any stream of the same model and options.
  void set_state(const Feeds& state);

 private:
  std::unique_ptr<Impl> impl_;
};

}  // namespace recurra
