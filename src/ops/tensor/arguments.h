#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "ops/op.h"

namespace recurra {

/// Whether the op has this optional input. On a gradient node, other values follow the op's own.
bool has_forward_input(const Node& node, int index);

/// Input `index` as it is. Throws unless it holds integers that fit int64.
Operand integer_view(const PlanContext& ctx, int index);
/// The same, as dense int64.
Operand index_input(PlanContext& ctx, int index);
/// Input `index` with rank 0. Throws unless it has one element.
Operand scalar_view(PlanContext& ctx, int index);
/// The values of an input that lists sizes or axes: `most` integers at most.
std::vector<int64_t> list_input(PlanContext& ctx, int index, int64_t most = Shape::kMaxRank);
/// The values of an input that holds a shape. Throws if no tensor can have that shape.
Shape shape_input(PlanContext& ctx, int index);

void require_same_dtype(const PlanContext& ctx, int index, int other);
void require_rank(const PlanContext& ctx, int index, int least, int most = Shape::kMaxRank);
/// For tensors that a step sizes as it runs; the planner checks all others.
void require_within_limit(const TensorType& type, int64_t max_tensor_bytes);

/// Counts negative axes from the end. Throws if one is outside the rank, or comes twice.
Shape normalize_axes(std::span<const int64_t> axes, int rank);
/// The sizes of the axes from `begin` up to `end`.
Shape sub_shape(const Shape& shape, int begin, int end);
Shape join_shapes(const Shape& first, const Shape& second);

/// A list of integers that was an attribute until some opset, and has been an input since.
class ListArgument {
 public:
  ListArgument(AttributeReader& attributes, std::string_view name, int input, int input_since);

  /// Nothing if the node has it in neither form.
  std::optional<std::vector<int64_t>> find(PlanContext& ctx, int64_t most = Shape::kMaxRank) const;
  std::vector<int64_t> require(PlanContext& ctx, int64_t most = Shape::kMaxRank) const;

 private:
  std::string_view name_;
  /// -1 unless the list is an input.
  int input_ = -1;
  std::optional<std::vector<int64_t>> attribute_;
};

}  // namespace recurra
