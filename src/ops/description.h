#pragma once

// What an op says of itself, for the passes that decide before anything runs.

#include <algorithm>
#include <array>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <vector>

#include "ir/graph.h"

namespace recurra {

enum class OpKind : std::uint8_t {
  /// No row of the table may stay so.
  kUnstated,
  /// Each element follows from those at its place in the inputs, which broadcast.
  kElementwise,
  /// Gives the same elements, in the same order, another shape.
  kReshape,
  /// Gives elements of its input by other strides, and so needs neither arithmetic nor memory.
  kView,
  /// Only copies elements.
  kMove,
  /// Reads the shape of its input, and no element.
  kMeasure,
  /// A matrix product or a convolution.
  kProduct,
  kNormalization,
  /// Carries a state along an axis, as a cell does.
  kRecurrence,
  /// Runs a subgraph.
  kControl,
  /// Any other work of about one pass over memory: a reduction, a pool, a loss.
  kOther,
};

enum class InputRole : std::uint8_t {
  /// Computed with. A constant here is no weight.
  kData,
  /// Its elements reach the output with their values.
  kSource,
  /// A source whose rows are looked up, as an embedding's are.
  kTable,
  /// A factor of a product.
  kFactor,
  /// A bias, a gain or a slope.
  kParameter,
  /// Data, or a constant that shifts or scales data, and may or may not be learned.
  kShift,
  kGain,
  /// Where a recurrence starts.
  kFirstState,
  /// A stored mean or variance.
  kStatistic,
  /// How many steps each row has.
  kRowLengths,
  /// Says which elements are meant.
  kIndices,
  /// Indices that are matched with the other inputs place by place, so that no axis broadcasts.
  kAlignedIndices,
  /// Axes, bounds, counts and the like.
  kSetting,
  /// Decides only the output's shape.
  kNewShape,
  /// The same, for an op that fills that shape by repeating.
  kRepeats,
  /// Only its shape or element type is read.
  kTypeOnly,
};

/// One role for each input. The last stands for all later inputs too.
class InputRoles {
 public:
  constexpr InputRoles() = default;
  constexpr InputRoles(std::initializer_list<InputRole> roles) : listed_(roles.size()) {
    std::copy(roles.begin(), roles.end(), roles_.begin());
  }

  constexpr std::size_t listed() const { return listed_; }
  constexpr InputRole operator[](std::size_t input) const {
    return listed_ == 0 ? InputRole::kData : roles_[std::min(input, listed_ - 1)];
  }
  constexpr bool has(InputRole role) const {
    return std::count(roles_.begin(), roles_.begin() + listed_, role) != 0;
  }

 private:
  std::array<InputRole, 16> roles_{};
  std::size_t listed_ = 0;
};

/// A node, with the types that planning has found for the values of its graph.
class TypedNode {
 public:
  TypedNode(const Graph& graph, std::span<const TensorType> types, const Node& node)
      : graph_(&graph), types_(types), node_(&node) {}

  int input_count() const { return static_cast<int>(node_->inputs.size()); }
  bool has_input(int index) const { return node_->input(index) != kNoValue; }
  /// Undefined if the value is omitted, or if planning does not reach it.
  const TensorType& input(int index) const { return type_of(node_->input(index)); }
  const TensorType& output(int index) const { return type_of(node_->output(index)); }
  /// Null unless the input is a constant.
  const Tensor* constant(int index) const { return graph_->constant(node_->input(index)); }

 private:
  const TensorType& type_of(ValueId value) const {
    static const TensorType kOmitted;
    return value == kNoValue ? kOmitted : types_[value];
  }

  const Graph* graph_;
  std::span<const TensorType> types_;
  const Node* node_;
};

/// The op combines or moves positions along the axis.
inline constexpr int kMixedAxis = -1;
/// What the op does with the axis cannot be told without running or planning it.
inline constexpr int kUntracedAxis = -2;

constexpr int keep_if(bool stays_apart, int axis) { return stays_apart ? axis : kMixedAxis; }

/// Asks where `axis` of one input goes in one output. Both have their types.
struct AxisQuery {
  TypedNode node;
  int input = 0;
  int axis = 0;
  int output = 0;

  const Shape& from() const { return node.input(input).shape; }
  const Shape& to() const { return node.output(output).shape; }
  /// The answer if the input broadcasts to the output.
  int broadcast() const { return axis + to().rank() - from().rank(); }
  /// Whether the axis is the first input's, and has its size in the output too.
  bool keeps_size() const { return input == 0 && from()[axis] == to()[axis]; }
  /// An axis of the first input, counted from its start.
  int first_input_axis(int64_t given) const;
};

/// Where an index, such as time or the batch row, lies in a tensor. A reshape may have merged it
/// with others into one axis, of [outer, index, inner].
struct AxisPosition {
  int axis = 0;
  int64_t inner = 1;

  bool operator==(const AxisPosition&) const = default;
};

/// Where a reshape puts an index of `extent` > 1 positions. Nothing if it is split over axes.
std::optional<AxisPosition> reshaped_position(const Shape& from, const Shape& to, AxisPosition at,
                                              int64_t extent);

/// A matrix product or a convolution that a call must compute, however it is implemented.
struct ProductWork {
  double multiply_adds = 0;
  double weight_bytes = 0;
  /// How often the weights must be read: for a cell's recurrence, once per time step.
  int64_t passes = 1;
};

/// The work of a node whose input 1 may hold weights, if each element of `per` takes `depth`
/// multiply-adds.
std::vector<ProductWork> one_product(const TypedNode& node, const Shape& per, double depth);

}  // namespace recurra
