#pragma once

#include <optional>
#include <span>
#include <vector>

#include "ir/graph.h"

namespace recurra {

/// A graph in which nodes take in their readers. Nodes stay where they are until `finish`.
class FusionGraph {
 public:
  explicit FusionGraph(Graph& graph);

  Graph& graph() const { return *graph_; }
  bool is_absorbed(const Node& node) const { return positions_[index_of(node)] < 0; }
  /// Null for inputs and constants.
  const Node* producer(ValueId value) const;
  /// One entry per use. Null stands for an output of the graph, or a node that has been absorbed.
  std::vector<const Node*> readers(ValueId value) const;
  /// The only reader, if it is ONNX's op `type`.
  const Node* only_reader(ValueId value, std::string_view type) const;
  /// Null unless the value is a float32 constant.
  const Tensor* floats(ValueId value) const;
  /// The number in a float32 constant of one element and at most this rank.
  std::optional<double> number(ValueId value, int max_rank) const;

  /// Makes `node` give the result of the last of `absorbed`, and run in its place.
  void absorb(Node& node, std::span<const Node* const> absorbed);
  void absorb(Node& node, const Node* absorbed) { absorb(node, {&absorbed, 1}); }
  /// Drops the absorbed nodes, and puts the rest in order.
  void finish();

 private:
  int index_of(const Node& node) const { return static_cast<int>(&node - graph_->nodes.data()); }

  Graph* graph_;
  std::vector<int> producers_;
  std::vector<std::vector<int>> readers_;
  /// Where each node is to run, or -1.
  std::vector<int> positions_;
};

/// The input of a binary node that is not `value`.
inline ValueId other_input(const Node& node, ValueId value) {
  return node.input(node.input(0) == value ? 1 : 0);
}

}  // namespace recurra
