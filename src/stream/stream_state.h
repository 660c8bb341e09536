#pragma once

#include <array>
#include <span>
#include <string>
#include <vector>

#include "plan/replay.h"
#include "stream/state_rows.h"
#include "stream/stream_program.h"

namespace recurra {

/// A stream once the sizes of its state are known: that state, and the executor that advances it.
class StreamState {
 public:
  /// Starts from zeros. `types` are those of the model's inputs, its own state included.
  StreamState(StreamCache::Entry program, const StreamPorts& ports, std::vector<TensorType> types);

  /// `feeds` are conformed. `sink` is asked for each of the stream's outputs.
  void advance(std::span<const Tensor> feeds, OutputSink sink);
  /// Whether any tensors are feeds like the last step's, whose one plan can be run again.
  bool repeats(std::span<const Tensor> feeds) const {
    if (!replay_ || feeds.size() != ports_->input_slots.size()) return false;
    for (std::size_t i = 0; i < feeds.size(); ++i) {
      const Tensor& last = inputs_[ports_->input_slots[i]];
      if (feeds[i].dtype() != last.dtype() || feeds[i].shape() != last.shape() ||
          feeds[i].raw() == nullptr) {
        return false;
      }
    }
    return true;
  }
  /// `advance` for feeds that repeat. `place(index)` is the memory of that output of the stream.
  template <class Place>
  void repeat(std::span<const Tensor> feeds, const Place& place) {
    for (std::size_t i = 0; i < feeds.size(); ++i)
      replay_.move_input(ports_->input_slots[i], feeds[i].raw());
    int index = 0;
    for (const int slot : ports_->output_slots) replay_.move_output(slot, place(index++));
    const Carried* state = states_.data();
    for (const StatePort& port : state_ports_) {
      replay_.move_input(port.input, state->sides[side_].raw());
      replay_.move_output(port.output, state++->sides[1 - side_].raw());
    }
    CallState call{.random_key = steps_};
    replay_.run(call);
    side_ = 1 - side_;
    ++steps_;
  }
  /// Executor::prepare, for feeds of these types. It gives the types of the stream's outputs.
  Executor::Prepared prepare(std::span<const Tensor> feeds);
  const StreamProgram& program() const { return *program_; }
  const BatchRows& rows() const { return rows_; }
  /// Whether the feeds have the shapes of the first, apart from their time axes.
  bool fits(std::span<const Tensor> feeds) const;

  /// 0 if the state cannot be told apart by row.
  int64_t row_count() const { return rows_.count; }
  void reset() noexcept;
  void reset(std::span<const int64_t> rows);
  Feeds copy() const;
  /// Overwrites what `copy` gave.
  void copy_into(const Feeds& state) const;
  /// Whether `state` has these names and types.
  bool fits(const Feeds& state) const;
  /// Throws unless it fits.
  void assign(const Feeds& state);

 private:
  struct Carried {
    std::string name;
    /// The step reads one and writes the other, so that a failure loses nothing.
    std::array<Tensor, 2> sides;
  };

  /// `types_` for a short chunk, but not one of 0 or 1 frames, which some ops treat apart.
  std::vector<TensorType> typical_types() const;
  bool fits(int feed, const Shape& shape) const;
  void check_feeds(std::span<const Tensor> feeds) const;
  [[noreturn]] void fail_resized(int feed, const Shape& shape) const;
  /// Answers an empty chunk, which a convolution would refuse, if every output has a time axis.
  bool give_no_frames(OutputSink sink);
  void lend_inputs(std::span<const Tensor> feeds);
  void* output_memory(int index, const TensorType& type, OutputSink sink);

  StreamCache::Entry program_;
  const StreamPorts* ports_;
  Executor executor_;
  Replay replay_;
  /// Of the program's inputs.
  std::vector<TensorType> types_;
  /// Of the model's outputs, once an empty chunk has come.
  std::vector<TensorType> output_types_;
  std::vector<int> time_axes_;
  std::vector<Tensor> inputs_;
  std::vector<StatePort> state_ports_;
  std::vector<Carried> states_;
  /// For each of the program's outputs: its place among the stream's outputs, or ~ its state's.
  std::vector<int> routes_;
  BatchRows rows_;
  int side_ = 0;
  std::uint64_t steps_ = 0;
};

/// The feeds' length in time. Throws if they differ in it, or if it is no multiple of `multiple`.
int64_t check_chunk(const StreamPorts& ports, std::span<const Tensor> feeds, int64_t multiple);

}  // namespace recurra
