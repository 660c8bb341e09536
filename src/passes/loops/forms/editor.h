#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "ir/graph.h"

namespace recurra::forms {

using Ints = std::vector<int64_t>;
using Values = std::vector<ValueId>;

/// A graph that is rewritten by giving its values new producers, in any order. Nodes are only ever
/// added, so a rewrite that is given up leaves nothing behind: `finish` keeps what the outputs
/// need.
class Editor {
 public:
  /// Takes the graph's nodes until `finish`.
  explicit Editor(Graph& graph);
  void finish();

  Graph& graph() const { return *graph_; }
  int size() const { return static_cast<int>(nodes_.size()); }
  /// The reference stays valid as nodes are added.
  const Node& node(int index) const { return nodes_[index]; }
  /// -1 for inputs and constants.
  int producer_index(ValueId value) const;
  const Node* producer(ValueId value) const;
  /// The producer, if it is ONNX's op `type`.
  const Node* made_by(ValueId value, std::string_view type) const;

  const Tensor* constant(ValueId value) const { return graph_->constant(value); }
  /// The elements of a short constant of integers.
  std::optional<Ints> ints(ValueId value) const;
  /// A list that is an attribute in old opsets and an input in new ones. Empty if it is omitted,
  /// and nothing if it is not constant.
  std::optional<Ints> list(const Node& node, std::string_view attribute, int input) const;
  /// Whether the node's only axis, as Squeeze and Unsqueeze take it, is this one.
  bool has_axis(const Node& node, int64_t axis) const {
    return list(node, "axes", 1) == Ints{axis};
  }

  /// Makes the node the producer of its outputs.
  void add(Node node);
  ValueId add(std::string_view type, Values inputs, Attributes attributes = {});
  ValueId add_ints(const Ints& numbers) { return graph_->add_constant(ints_tensor(numbers)); }
  /// An int64 of rank 0.
  ValueId add_number(int64_t number);
  /// Makes `value`, unless it is omitted, a copy of `same`.
  void alias(ValueId value, ValueId same);

  /// The nodes that `roots` depend on, in an order in which they can run, but for those behind a
  /// value that `stops` accepts.
  std::vector<int> ancestors(std::span<const ValueId> roots,
                             const std::function<bool(ValueId)>& stops) const;
  /// A graph of these nodes. What else it reads, constants aside, is appended to `inputs`.
  Graph extract(std::span<const int> nodes, Values& inputs, std::span<const ValueId> outputs) const;

 private:
  /// The node, without the outputs that have other producers by now.
  Node current(int index) const;

  Graph* graph_;
  std::deque<Node> nodes_;
  std::vector<int> producers_;
};

/// The fallback also stands for an attribute of another type, which planning refuses.
int64_t int_attribute(const Node& node, std::string_view name, int64_t fallback);
/// The type by which messages name the node.
const std::string& shown_type(const Node& node);
bool is_engine_op(const Node& node, std::string_view type);
/// Whether the node is a forward one that its op accepts. Whoever runs the graph reports others.
bool is_well_formed(const Node& node);

}  // namespace recurra::forms
