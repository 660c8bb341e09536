#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "recurra/stream.h"

namespace recurra {

/// Streams of one model that come and go, made by Session::stream_pool. Each is what a Stream of
/// one row would be, and those that step together run as a batch, on the session's threads. The
/// pool shares the session's weights, and may outlive it. One thread at a time may use a pool.
class StreamPool {
 public:
  /// Names a stream. A pool never gives the same twice.
  using Id = std::int64_t;

  /// Private to the engine.
  class Impl;
  explicit StreamPool(std::unique_ptr<Impl> impl) noexcept;

  StreamPool(StreamPool&& other) noexcept;
  StreamPool& operator=(StreamPool&& other) noexcept;
  ~StreamPool();

  /// The model's inputs and outputs that are not state, as it declares them.
  const std::vector<TensorInfo>& inputs() const noexcept;
  const std::vector<TensorInfo>& outputs() const noexcept;
  /// The position in `inputs()`. Throws if the name is that of state, or of no input.
  int input_index(std::string_view name) const;

  /// A new stream. It goes on from `saved`, which `get_state` gave in any pool, or any Stream of
  /// one row, of the same model and options.
  Id open(const Feeds& saved = {});
  void close(Id id);
  /// How many streams are open.
  std::size_t size() const noexcept;
  /// A copy of a stream's state, by name; empty before its first step.
  Feeds get_state(Id id) const;

  /// Takes a chunk for each of `ids`, and gives the outputs in the order of `outputs()`. Each
  /// tensor has a row for each stream, in that order: along the model's batch axis, or if it was
  /// exported for one row, along the first axis of size 1 but for time, or else along a new first
  /// axis. An input of rank 0, or without the batch axis that others have, is the same for all.
  ///
  /// The outputs' memory is the pool's, and lasts until the next step returns. A step that throws
  /// changes no stream.
  std::span<const Tensor> step(std::span<const Id> ids, std::span<const Tensor> inputs);
  std::span<const Tensor> step(std::span<const Id> ids, const Feeds& feeds);
  /// The same into the caller's tensors, as Session::run_into.
  void step_into(std::span<const Id> ids, std::span<const Tensor> inputs,
                 std::span<Tensor> outputs);

 private:
  std::unique_ptr<Impl> impl_;
};

}  // namespace recurra
