#include "passes/fusion/fuse_elementwise.h"

#include <unordered_map>
#include <utility>

#include "ops/math/fused.h"
#include "passes/fusion/fuse_normalization.h"

namespace recurra {
namespace {

// All the inputs of a chain stay in memory until it runs.
constexpr std::size_t kLongestChain = 32;

/// For each node that ends a chain, the chain's nodes from last to first. An elementwise node joins
/// a chain if nothing outside that chain reads it.
std::vector<std::vector<int>> find_chains(const Graph& graph) {
  constexpr int kUnread = -1;
  constexpr int kOutside = -2;
  std::vector<int> reader(graph.values.size(), kUnread);
  for (const ValueId output : graph.outputs) {
    if (output != kNoValue) reader[output] = kOutside;
  }
  std::vector<std::vector<int>> chains(graph.nodes.size());
  for (int index = static_cast<int>(graph.nodes.size()) - 1; index >= 0; --index) {
    const Node& node = graph.nodes[index];
    int chain = kOutside;
    if (math::is_elementwise(node)) {
      chain = reader[node.outputs[0]];
      if (chain < 0 || chains[chain].size() == kLongestChain) chain = index;
    }
    chains[chain == kOutside ? index : chain].push_back(index);
    for (const ValueId input : node.inputs) {
      if (input == kNoValue) continue;
      reader[input] = reader[input] == kUnread || reader[input] == chain ? chain : kOutside;
    }
  }
  return chains;
}

Node fuse(const Graph& graph, const std::vector<int>& chain) {
  const Node& last = graph.nodes[chain.front()];
  Node fused{.type = math::kElementwiseOp,
             .inputs = {},
             .outputs = last.outputs,
             .name = last.name,
             .domain = kEngineDomain};
  auto body = std::make_shared<Graph>();
  std::unordered_map<ValueId, ValueId> inner;
  const auto add_value = [&](ValueId outer) {
    return inner[outer] = body->add_value(graph.values[outer].name);
  };
  for (auto index = chain.rbegin(); index != chain.rend(); ++index) {
    Node node = graph.nodes[*index];
    for (ValueId& input : node.inputs) {
      if (input == kNoValue) continue;
      if (!inner.contains(input)) {
        fused.inputs.push_back(input);
        body->inputs.push_back(add_value(input));
      }
      input = inner[input];
    }
    node.outputs[0] = add_value(node.outputs[0]);
    body->nodes.push_back(std::move(node));
  }
  body->outputs = {inner[last.outputs[0]]};
  fused.attributes["body"] = Subgraph(std::move(body));
  return fused;
}

}  // namespace

void fuse_elementwise(Graph& graph) {
  fuse_normalization(graph);
  std::vector<Node> nodes;
  for (const std::vector<int>& chain : find_chains(graph)) {
    if (chain.empty()) continue;
    nodes.push_back(chain.size() == 1 ? std::move(graph.nodes[chain[0]]) : fuse(graph, chain));
  }
  graph.nodes = std::move(nodes);
}

}  // namespace recurra
