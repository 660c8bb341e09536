#pragma once

// Reads and checks the inputs and attributes that ops of several families take.

#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "ops/op.h"

namespace recurra {

/// The numbers of the op's own inputs and outputs, be this its node or its gradient's.
GradientOf forward_arity(const Node& node);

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
/// The same for tensors that have no name. The type of an absent `other` passes.
void require_same_dtype(DType first, DType other);
/// Throws unless it is float32 or float64.
void require_wide_float(DType dtype);
void require_rank(const PlanContext& ctx, int index, int least, int most = Shape::kMaxRank);
/// For tensors that a step sizes as it runs; the planner checks all others.
void require_within_limit(const TensorType& type, int64_t max_tensor_bytes);

/// The meaning of a text attribute. The first choice is the default.
template <class T>
T read_choice(AttributeReader& attributes, std::string_view name,
              std::initializer_list<std::pair<std::string_view, T>> choices) {
  const auto given = attributes.get(name, std::string(choices.begin()->first));
  for (const auto& [text, meaning] : choices) {
    if (text == given) return meaning;
  }
  std::vector<std::string> texts;
  for (const auto& choice : choices) texts.emplace_back(choice.first);
  fail("the attribute ", name, " is ", quote(given), ". Make it one of: ", texts, ".");
}

/// A list of integers that was an attribute until some opset, and has been an input since.
class ListArgument {
 public:
  ListArgument(AttributeReader& attributes, std::string_view name, int input, int input_since);

  /// Nothing if the node has it in neither form.
  std::optional<std::vector<int64_t>> find(PlanContext& ctx, int64_t most = Shape::kMaxRank) const;
  std::vector<int64_t> require(PlanContext& ctx, int64_t most = Shape::kMaxRank) const;
  /// The same for a stream, where it must not depend on time or data. Empty if the node lacks it.
  std::vector<int64_t> fixed(StreamContext& ctx, const Node& node) const;
  /// The same before anything is planned. Nothing if the list is not a constant.
  std::optional<std::vector<int64_t>> constant(const TypedNode& node) const;
  /// -1 unless the list is an input.
  int input() const { return input_; }
  /// Gives a copy of the op's node another list, in the form that it has.
  void replace(Graph& graph, Node& node, const std::vector<int64_t>& list,
               DType dtype = DType::kInt64) const;

 private:
  std::string_view name_;
  int input_ = -1;
  std::optional<std::vector<int64_t>> attribute_;
};

}  // namespace recurra
