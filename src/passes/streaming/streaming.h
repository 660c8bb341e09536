#pragma once

#include <string>
#include <vector>

#include "ir/graph.h"
#include "passes/streaming/probe.h"
#include "passes/streaming/stages.h"

namespace recurra {

/// One input of a whole-sequence graph.
struct StreamedInput {
  /// The size of the time axis is ignored.
  TensorType type;
  /// -1 for an input without time.
  int time_axis = -1;
  /// The model itself carries it from chunk to chunk.
  bool is_state = false;
};

/// The length that the model declares for its time axes, or -1.
int64_t declared_length(const Graph& graph, std::span<const StreamedInput> inputs);

/// Turns a whole-sequence graph into one whose outputs for consecutive chunks, put together, are
/// those for the whole sequence. An output without a time axis, such as a final state, is that for
/// the sequence so far. Throws, naming the node, if the graph looks ahead or mixes time.
///
/// With `delayed`, it may look a bounded way ahead, and those stages take the place of the step.
StreamingGraph make_streaming(Graph graph, std::span<const StreamedInput> inputs,
                              const GraphOracle& oracle, Stages* delayed);

}  // namespace recurra
