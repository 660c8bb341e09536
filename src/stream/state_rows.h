#pragma once

// The rows of a batch in a stream's state, by the analysis of passes/batch_axis.h.

#include <span>
#include <vector>

#include "ops/description.h"
#include "stream/stream_program.h"

namespace recurra {

/// Where the independent rows of a batch lie.
struct BatchRows {
  /// 0 if the state cannot be told apart by row.
  int64_t count = 0;
  /// With several rows: an input and an axis that count them, and their place in each state.
  int input = 0;
  int axis = 0;
  std::vector<AxisPosition> in_states = {};
};

/// The axis of the feeds whose positions never meet on their way into the state. `inputs` are the
/// types of the program's inputs.
BatchRows find_batch_rows(const StreamProgram& program, const StreamPorts& ports,
                          std::span<const TensorType> inputs, std::span<const StatePort> states);

/// What an open size of the model's own state may be if no feed names it, the likeliest first: the
/// number of rows, or 1.
std::vector<int64_t> open_state_sizes(const Graph& graph, const StreamPorts& ports,
                                      std::span<const Tensor> feeds);

}  // namespace recurra
