#pragma once

#include <string>
#include <vector>

#include "ir/graph.h"
#include "passes/streaming/probe.h"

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

/// A refusal that may be the fault of the sizes given for the axes other than time.
class SizeDependentError : public Error {
 public:
  using Error::Error;
};

/// The length that the model declares for its time axes, or -1.
int64_t declared_length(const Graph& graph, std::span<const StreamedInput> inputs);

/// Turns a whole-sequence graph into one whose outputs for consecutive chunks, put together, are
/// those for the whole sequence. An output without a time axis, such as a final state, is that for
/// the sequence so far. Throws, naming the node, if the graph looks ahead or mixes time.
StreamingGraph make_streaming(Graph graph, std::span<const StreamedInput> inputs,
                              const GraphOracle& oracle);

}  // namespace recurra
