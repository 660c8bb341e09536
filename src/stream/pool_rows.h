#pragma once

// Where the streams of a pool lie in its feeds and its outputs.

#include <span>
#include <vector>

#include "stream/stream_program.h"

namespace recurra {

/// How the tensors of several streams make one.
struct Joint {
  enum class Kind : std::uint8_t { kConcatenated, kStacked, kShared };

  Kind kind = Kind::kShared;
  int axis = 0;

  bool operator==(const Joint&) const = default;
  /// The shape for `count` streams, from that for one.
  Shape joined(Shape one, int64_t count) const;
};

struct PoolRows {
  /// For each of the stream's inputs and outputs.
  std::vector<Joint> inputs;
  std::vector<Joint> outputs;
  /// For one stream and some length of chunk: of the model's inputs, its own state included, and
  /// of the stream's outputs.
  std::vector<TensorType> input_types;
  std::vector<TensorType> output_types;
};

/// Tries the model with one row and with two. The answer does not depend on how many rows `feeds`
/// have. `program` is the one for the declared sizes, or null. `saved` is a state that gives the
/// sizes which the model leaves open, or empty. Throws if the model does not run on such feeds.
PoolRows find_pool_rows(const Session::Impl& session, const StreamPorts& ports,
                        const StreamProgram* program, std::span<const Tensor> feeds,
                        const Feeds& saved);

}  // namespace recurra
