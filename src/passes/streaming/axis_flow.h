#pragma once

#include <optional>
#include <span>
#include <vector>

#include "ir/graph.h"
#include "passes/node_kind.h"

// Follows one index, such as time or the batch row, through the ops of a graph.
namespace recurra {

/// Where an index lies in a tensor. A reshape may have merged it with others into one axis, of
/// [outer, index, inner].
struct AxisPosition {
  int axis = 0;
  int64_t inner = 1;

  bool operator==(const AxisPosition&) const = default;
};

/// The op combines or moves positions along the axis.
inline constexpr int kMixedAxis = -1;
/// What the op does with the axis is not known.
inline constexpr int kUntracedAxis = -2;

/// The axis of an output whose position i depends only on position i of this axis of this input, or
/// one of the two constants above. `types` are those of the graph's values.
int output_axis(const Graph& graph, std::span<const TensorType> types, const Node& node, int input,
                int axis, int output);

/// The place of `axis` in a list of axes, where an empty list means the first `count`; or -1.
int find_axis(const std::vector<int64_t>& axes, int64_t count, int axis, int rank);

/// Whether the op keeps its first input's elements in order, under another shape.
bool is_reshape(const Node& node);
/// Where a reshape puts an index of `extent` > 1 positions. Nothing if it is split over axes.
std::optional<AxisPosition> reshaped_position(const Shape& from, const Shape& to, AxisPosition at,
                                              int64_t extent);

/// Whether the elements of this input have any effect, rather than its shape or type alone.
bool reads_elements(const Node& node, int input);

/// Whether the op slides a window over the axes after the first two.
bool is_windowed(const Node& node);

}  // namespace recurra
