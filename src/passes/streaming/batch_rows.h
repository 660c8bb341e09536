#pragma once

#include <functional>
#include <span>
#include <vector>

#include "passes/streaming/axis_flow.h"

namespace recurra {

/// A state of a graph that takes chunks.
struct StatePort {
  /// Indices into the graph's inputs and outputs.
  int input = 0;
  int output = 0;
  /// The streaming pass added it.
  bool is_added = false;
  /// It has the layout of the state before it.
  bool is_flag = false;
};

/// Where the independent rows of a batch lie.
struct BatchRows {
  /// 0 if the state cannot be told apart by row.
  int64_t count = 0;
  /// With several rows: an input and an axis that count them, and their place in each state.
  int input = 0;
  int axis = 0;
  std::vector<AxisPosition> in_states = {};
};

/// Given the types of the model's own inputs, those of the states that the streaming pass added.
using AddedTypes = std::function<std::vector<TensorType>(std::span<const TensorType>)>;

/// Finds the axis of the feeds whose positions never meet on their way into the state. `types` are
/// those of the graph's values, and `time_axes` has one entry, or -1, for each input.
BatchRows find_batch_rows(const Graph& graph, std::span<const TensorType> types,
                          std::span<const int> time_axes, std::span<const StatePort> states,
                          const AddedTypes& added_types);

}  // namespace recurra
