#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "recurra/stream.h"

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

/// A stream's options, checked against a model's inputs and outputs.
struct StreamPorts {
  /// Throws if a name or an axis does not fit the model.
  StreamPorts(std::span<const TensorInfo> model_inputs, std::span<const TensorInfo> model_outputs,
              const StreamOptions& options);

  /// The position in `inputs`. Throws if the name is of no input, or of state, which the function
  /// `setter` takes.
  int input_index(std::string_view name, std::string_view setter) const;
  /// The time axis of the model's input `index` when it has this rank, or -1 if it has none.
  int time_axis(int index, int rank) const;

  /// What the caller feeds and gets, and their positions among the model's inputs and outputs.
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
  std::vector<int> input_slots;
  std::vector<int> output_slots;
  /// The model's own state.
  std::vector<StatePort> states;
  /// Each of the model's inputs, with its time axis open.
  std::vector<TensorInfo> declared;
  /// As given, for each of the model's inputs.
  std::vector<std::optional<int>> time_axes;
  bool has_time = false;
  bool delays = false;
  /// Equal for equal options.
  std::string key;
};

}  // namespace recurra
