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

/// State that the pass adds. It starts as zeros.
struct AddedState {
  std::string name;
  DType dtype = DType::kUndefined;
  /// It has the shape of this value of `StreamingGraph::whole`...
  ValueId like = kNoValue;
  /// ...with `frames` along `axis`, unless that is -1.
  int axis = -1;
  int64_t frames = 0;
  /// It only says which elements of the state before it have left their initial value.
  bool is_flag = false;
};

struct StreamingGraph {
  /// Takes a chunk. The added states follow the source's inputs, and their next values its outputs.
  Graph step;
  /// The whole-sequence graph, for any length.
  Graph whole;
  std::vector<AddedState> states;
  /// A chunk's length must be a multiple of this, because of strides in time.
  int64_t chunk_multiple = 1;
  /// The time axis of each of the source's outputs, or -1.
  std::vector<int> output_time_axes;
  /// The graphs are right only for the input sizes that the pass was given.
  bool is_specialised = false;
};

/// A refusal that may be the fault of the sizes given for the axes other than time.
class SizeDependentError : public Error {
 public:
  using Error::Error;
};

/// Turns a whole-sequence graph into one whose outputs for consecutive chunks, put together, are
/// those for the whole sequence. An output without a time axis, such as a final state, is that for
/// the sequence so far. Throws, naming the node, if the graph looks ahead or mixes time.
StreamingGraph make_streaming(Graph graph, std::span<const StreamedInput> inputs,
                              const GraphOracle& oracle);

}  // namespace recurra
