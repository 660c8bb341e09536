#pragma once

// Cuts the step of a stream with a delay into stages, between which frames wait.

#include <optional>
#include <string>
#include <vector>

#include "ops/stream_context.h"

namespace recurra {

/// A value with frames that passes from one stage to another, or is an input or an output.
struct Flow {
  std::string name;
  /// With no frames.
  TensorType type;
  /// In memory it is [outer, frames, inner].
  int axis = 0;
  int64_t outer = 1;
  int64_t inner = 1;
  /// The stage that makes it, or -1.
  int stage = -1;

  /// What each frame adds to `axis`, in which a reshape may have merged time with others.
  int64_t axis_per_frame = 1;

  TensorType with_frames(int64_t frames) const {
    TensorType longer = type;
    longer.shape[axis] = frames * axis_per_frame;
    return longer;
  }
};

/// A value without frames that is kept from step to step: a state, what another stage reads of
/// one, or an input. It starts as zeros.
struct Register {
  std::string name;
  TensorType type;
  /// The stage that writes it, or -1.
  int stage = -1;
};

/// Either one node with a Reach, or nodes that all give a frame for each that they take.
struct Stage {
  /// Takes `flows_in`, then `registers_in`. Gives `flows_out`, then `registers_out`.
  Graph graph;
  std::vector<TensorType> example;
  std::vector<int> flows_in;
  std::vector<int> registers_in;
  std::vector<int> flows_out;
  std::vector<int> registers_out;
  std::optional<Reach> reach;
  /// The same graph for Reach::unpadded.
  std::optional<Graph> unpadded;
  /// Names its first node, for messages.
  std::string description;
  /// A value of `StreamingGraph::whole` that has as many frames as the stage gives, and its timing.
  ValueId measure = kNoValue;
  Timing timing;
  /// As Flow::axis_per_frame.
  int64_t measure_per_frame = 1;
};

/// Where one of the model's inputs or outputs lies.
struct Terminal {
  bool is_flow = false;
  int index = 0;
};

struct Stages {
  /// In an order in which they can run. A last one without flows makes the outputs without time.
  std::vector<Stage> stages;
  std::vector<Flow> flows;
  std::vector<Register> registers;
  std::vector<Terminal> inputs;
  std::vector<Terminal> outputs;
  /// Lengths that differ by a multiple of this end alike, from `steady_frames` on.
  int64_t unit_frames = 1;
  int64_t steady_frames = 0;
  /// The least length that all strides divide. It divides `unit_frames`.
  int64_t stride_frames = 1;
};

/// For a context that `delays`, once every node has been emitted. The stages are right only for the
/// sizes of its probes.
Stages split_into_stages(StreamContext& ctx);

}  // namespace recurra
