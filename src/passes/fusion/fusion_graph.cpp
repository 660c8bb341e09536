#include "passes/fusion/fusion_graph.h"

#include <numeric>
#include <utility>

#include "ir/traversal.h"

namespace recurra {

FusionGraph::FusionGraph(Graph& graph)
    : graph_(&graph),
      producers_(find_producers(graph)),
      readers_(find_readers(graph)),
      positions_(graph.nodes.size()) {
  std::iota(positions_.begin(), positions_.end(), 0);
}

const Node* FusionGraph::producer(ValueId value) const {
  if (value == kNoValue || value >= std::ssize(producers_) || producers_[value] < 0) return nullptr;
  return &graph_->nodes[producers_[value]];
}

std::vector<const Node*> FusionGraph::readers(ValueId value) const {
  std::vector<const Node*> nodes;
  if (value == kNoValue) return nodes;
  for (const int index : readers_[value]) {
    const bool is_node = index < std::ssize(positions_) && positions_[index] >= 0;
    nodes.push_back(is_node ? &graph_->nodes[index] : nullptr);
  }
  return nodes;
}

const Node* FusionGraph::only_reader(ValueId value, std::string_view type) const {
  if (value == kNoValue || readers_[value].size() != 1) return nullptr;
  const Node* reader = readers(value)[0];
  return reader != nullptr && reader->is(type) && reader->output(0) != kNoValue ? reader : nullptr;
}

const Tensor* FusionGraph::floats(ValueId value) const {
  const Tensor* tensor = graph_->constant(value);
  return tensor != nullptr && tensor->dtype() == DType::kFloat32 ? tensor : nullptr;
}

std::optional<double> FusionGraph::number(ValueId value, int max_rank) const {
  const Tensor* tensor = floats(value);
  if (tensor == nullptr || tensor->elements() != 1 || tensor->shape().rank() > max_rank) return {};
  return *tensor->data<float>();
}

void FusionGraph::absorb(Node& node, std::span<const Node* const> absorbed) {
  for (const Node* gone : absorbed) positions_[index_of(*gone)] = -1;
  node.outputs = {absorbed.back()->output(0)};
  producers_[node.outputs[0]] = index_of(node);
  positions_[index_of(node)] = index_of(*absorbed.back());
}

void FusionGraph::finish() {
  std::vector<Node*> order(positions_.size());
  for (Node& node : graph_->nodes) {
    if (!is_absorbed(node)) order[positions_[index_of(node)]] = &node;
  }
  std::vector<Node> nodes;
  for (Node* node : order) {
    if (node != nullptr) nodes.push_back(std::move(*node));
  }
  graph_->nodes = std::move(nodes);
}

}  // namespace recurra
