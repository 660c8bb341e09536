#include "passes/fusion/fuse_normalization.h"

#include <optional>
#include <utility>

#include "ir/traversal.h"
#include "ops/attribute_reader.h"
#include "ops/math/fused.h"

namespace recurra {
namespace {

/// A reduction that keeps its axes, which the model fixes.
struct Reduced {
  ValueId of;
  std::vector<int64_t> axes;

  bool operator==(const Reduced&) const = default;
};

class Matcher {
 public:
  explicit Matcher(const Graph& graph)
      : graph_(&graph), producers_(find_producers(graph)), uses_(count_uses(graph)) {}

  /// The node that can stand for `node`, which ends a normalisation, or scales or shifts one.
  std::optional<Node> match(const Node& node) const {
    if (node.inputs.size() != 2 || node.outputs.size() != 1) return std::nullopt;
    std::optional<Node> fused;
    if (node.is("Div")) fused = match_quotient(node.inputs[0], node.inputs[1]);
    if (node.is("Sub")) {
      fused = match_softmax("LogSoftmax", node.inputs[0], argument_of("Log", node.inputs[1]));
    }
    for (int side = 0; side < 2 && !fused; ++side) {
      const ValueId own = node.inputs[side];
      const ValueId other = node.inputs[1 - side];
      if (node.is("Mul")) fused = match_quotient(own, argument_of("Reciprocal", other));
      if (node.is("Mul") && !fused) fused = extend(own, 1, other);
      if (node.is("Add")) fused = extend(own, 2, other);
    }
    if (fused) {
      fused->outputs = node.outputs;
      fused->name = node.name;
    }
    return fused;
  }

 private:
  const Node* producer(ValueId value) const {
    return value == kNoValue || producers_[value] < 0 ? nullptr : &graph_->nodes[producers_[value]];
  }
  const Node* made_by(ValueId value, std::string_view type) const {
    const Node* node = producer(value);
    return node != nullptr && node->is(type) ? node : nullptr;
  }

  /// A constant that broadcasts without adding axes to a tensor that has any.
  std::optional<double> number(ValueId value) const {
    const Tensor* tensor = graph_->constant(value);
    if (tensor == nullptr || tensor->elements() != 1 || tensor->shape().rank() > 1) return {};
    return to_doubles(*tensor)[0];
  }

  std::optional<Reduced> reduced(ValueId value, std::string_view type) const {
    const Node* node = made_by(value, type);
    if (node == nullptr) return std::nullopt;
    AttributeReader attributes(*node);
    if (attributes.get<int64_t>("keepdims", 1) == 0) return std::nullopt;
    Reduced found{node->input(0), attributes.get<std::vector<int64_t>>("axes", {})};
    if (const Tensor* list = graph_->constant(node->input(1))) {
      if (is_integer(list->dtype())) found.axes = to_ints(*list);
    }
    if (found.axes.empty()) return std::nullopt;
    return found;
  }

  /// The reduction, if the value is a tensor less its own reduction of this type.
  std::optional<Reduced> less_own(ValueId value, std::string_view type) const {
    const Node* difference = made_by(value, "Sub");
    if (difference == nullptr) return std::nullopt;
    const std::optional<Reduced> found = reduced(difference->input(1), type);
    return found && found->of == difference->input(0) ? found : std::nullopt;
  }

  /// v, if the value is this function of v.
  ValueId argument_of(std::string_view type, ValueId value) const {
    const Node* node = made_by(value, type);
    return node != nullptr ? node->input(0) : kNoValue;
  }

  /// v, if the value is v squared.
  ValueId squared(ValueId value) const {
    const Node* product = made_by(value, "Mul");
    if (product != nullptr && product->input(0) == product->input(1)) return product->input(0);
    const Node* power = made_by(value, "Pow");
    return power != nullptr && number(power->input(1)) == 2.0 ? power->input(0) : kNoValue;
  }

  /// `shifted` must be a tensor less its maximum, and `total` the sum of its exponentials.
  std::optional<Node> match_softmax(const char* type, ValueId shifted, ValueId total) const {
    const std::optional<Reduced> peak = less_own(shifted, "ReduceMax");
    const std::optional<Reduced> sum = reduced(total, "ReduceSum");
    if (!peak || !sum || peak->axes.size() != 1 || sum->axes != peak->axes ||
        argument_of("Exp", sum->of) != shifted) {
      return std::nullopt;
    }
    return Node{
        .type = type, .inputs = {peak->of}, .outputs = {}, .attributes = {{"axis", peak->axes[0]}}};
  }

  std::optional<Node> match_quotient(ValueId dividend, ValueId divisor) const {
    const std::optional<Reduced> center = less_own(dividend, "ReduceMean");
    if (!center) return match_softmax("Softmax", argument_of("Exp", dividend), divisor);
    const Node* padded = made_by(argument_of("Sqrt", divisor), "Add");
    for (int side = 0; side < 2 && padded != nullptr; ++side) {
      const std::optional<Reduced> variance = reduced(padded->input(side), "ReduceMean");
      const std::optional<double> epsilon = number(padded->input(1 - side));
      if (epsilon && variance && variance->axes == center->axes &&
          less_own(squared(variance->of), "ReduceMean") == center) {
        return Node{.type = math::kStandardizeOp,
                    .inputs = {center->of},
                    .outputs = {},
                    .attributes = {{"axes", center->axes}, {"epsilon", *epsilon}},
                    .domain = kEngineDomain};
      }
    }
    return std::nullopt;
  }

  /// The normalisation that makes `value`, with a constant as its input number `slot`.
  std::optional<Node> extend(ValueId value, std::size_t slot, ValueId constant) const {
    const Node* node = producer(value);
    if (node == nullptr || node->type != math::kStandardizeOp || uses_[value] != 1 ||
        node->inputs.size() > slot || graph_->constant(constant) == nullptr) {
      return std::nullopt;
    }
    Node extended = *node;
    extended.inputs.resize(slot, kNoValue);
    extended.inputs.push_back(constant);
    return extended;
  }

  const Graph* graph_;
  std::vector<int> producers_;
  std::vector<int> uses_;
};

}  // namespace

void fuse_normalization(Graph& graph) {
  const Matcher matcher(graph);
  bool changed = false;
  for (Node& node : graph.nodes) {
    if (std::optional<Node> fused = matcher.match(node)) {
      node = *std::move(fused);
      changed = true;
    }
  }
  if (changed) remove_dead_nodes(graph);
}

}  // namespace recurra
