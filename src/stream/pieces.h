#pragma once

#include <span>
#include <vector>

#include "stream/stream_state.h"

namespace recurra {

/// Runs a block whose length has no plan as a few shorter ones that have, and allocates nothing.
class Pieces {
 public:
  /// Whether the model's results are sure not to depend on where its input is cut.
  static bool may_cut(const StreamProgram& program, const StreamPorts& ports);
  /// The lengths that need plans: up to 15 times each power of 16, in strides, and the largest.
  static std::vector<int64_t> lengths_up_to(int64_t largest, int64_t stride);

  /// `outputs` are the types of the stream's outputs for the `largest` feeds.
  Pieces(StreamState& state, const StreamPorts& ports, std::span<const Tensor> largest,
         std::span<const TensorType> outputs);

  /// The type that joining pieces gives to an output, for a block of this length.
  TensorType output_type(int index, int64_t frames) const;
  /// Whether the feeds are of a length that is to be cut.
  bool cuts(std::span<const Tensor> feeds) const;
  /// StreamState::advance, for such feeds.
  void advance(std::span<const Tensor> feeds, OutputSink sink);

 private:
  struct Port {
    int time_axis;
    /// Room for the largest piece, if there is a time axis.
    Tensor piece;
    TensorType largest;
  };

  void advance_piece(std::span<const Tensor> feeds, int64_t start, int64_t frames);

  StreamState* state_;
  const StreamPorts* ports_;
  std::vector<int64_t> lengths_;
  std::vector<Port> inputs_;
  std::vector<Port> outputs_;
  /// To go back to, if a later piece fails.
  Feeds state_before_;
  std::vector<Tensor> piece_feeds_;
  std::vector<Tensor> whole_outputs_;
};

}  // namespace recurra
