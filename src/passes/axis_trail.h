#pragma once

// Follows one index, such as time or the batch row, through a graph, by asking its ops.

#include <functional>
#include <span>
#include <vector>

#include "ir/graph.h"
#include "ops/op.h"

namespace recurra {

/// Op::follow_axis, for an input or output that may have no type.
int output_axis(const Op& op, const AxisQuery& query);

/// How many of a Scan's inputs are states and are scanned, and the axes that it steps along.
struct ScanAxes {
  int64_t states;
  int64_t scanned;
  std::vector<int64_t> input_axes;
  std::vector<int64_t> output_axes;
};
ScanAxes read_scan_axes(const Node& scan, const Graph& body);

/// What is known of the index in one value.
struct Trail {
  /// From the least to the most decisive.
  enum class Fate : std::uint8_t { kAbsent, kLost, kFound, kMixed };

  Fate fate = Fate::kAbsent;
  AxisPosition at = {};
};

struct Trails {
  /// One for each value.
  std::vector<Trail> values;
  /// The first recurrence or loop that the index reaches steps along it, as along time.
  bool is_stepped_along = false;
};

/// Gives the types of a graph's values, for inputs of these types.
using InferTypes =
    std::function<std::vector<TensorType>(const Graph&, std::span<const TensorType>)>;

/// `axes` has the index's axis, or -1, for each of the graph's inputs, where it has `extent`
/// positions. `types` are those of the graph's values. With `infer_types`, the index is followed
/// through the body of a Scan too.
Trails follow_index(const Graph& graph, std::span<const TensorType> types,
                    std::span<const int> axes, int64_t extent, const InferTypes& infer_types = {});

}  // namespace recurra
