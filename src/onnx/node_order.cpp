#include "onnx/node_order.h"

#include <unordered_map>
#include <unordered_set>
#include <utility>

namespace recurra::onnx {

void sort_nodes(std::vector<NodeProto>& nodes) {
  std::unordered_map<Bytes, std::size_t> producers;
  for (std::size_t index = 0; index < nodes.size(); ++index) {
    for (const Bytes name : nodes[index].outputs) {
      if (!name.empty() && !producers.emplace(name, index).second) {
        fail(describe(nodes[index]), ": the value ", quote(name),
             " is assigned more than once. Give each output its own name.");
      }
    }
  }

  enum class Mark : std::uint8_t { kNew, kOpen, kPlaced };
  struct Visit {
    std::size_t node;
    std::size_t next_read;
  };
  std::vector<Mark> marks(nodes.size(), Mark::kNew);
  std::vector<NodeProto> sorted;
  sorted.reserve(nodes.size());
  // Depth first, on a stack of our own: a chain may be as long as the graph.
  std::vector<Visit> stack;
  for (std::size_t root = 0; root < nodes.size(); ++root) {
    if (marks[root] == Mark::kNew) stack.push_back({root, 0});
    while (!stack.empty()) {
      const auto [index, read] = stack.back();
      ++stack.back().next_read;
      NodeProto& node = nodes[index];
      const std::size_t inputs = node.inputs.size();
      if (read == inputs + node.captures.size()) {
        marks[index] = Mark::kPlaced;
        sorted.push_back(std::move(node));
        stack.pop_back();
        continue;
      }
      marks[index] = Mark::kOpen;
      const Bytes name = read < inputs ? node.inputs[read] : node.captures[read - inputs];
      const auto producer = producers.find(name);
      if (producer == producers.end()) continue;
      if (marks[producer->second] == Mark::kOpen) {
        fail(describe(node), ": the graph has a cycle, for its input ", quote(name),
             " depends on its own output. Express recurrence with a cell, Loop or Scan.");
      }
      if (marks[producer->second] == Mark::kNew) stack.push_back({producer->second, 0});
    }
  }
  nodes = std::move(sorted);
}

void append_outer_names(const GraphProto& graph, std::vector<Bytes>& names) {
  std::unordered_set<Bytes> seen = {""};
  for (const ValueInfoProto& input : graph.inputs) seen.insert(input.name);
  for (const InitializerProto& initializer : graph.initializers) seen.insert(initializer.name);
  const auto read = [&](Bytes name) {
    if (seen.insert(name).second) names.push_back(name);
  };
  for (const NodeProto& node : graph.nodes) {
    for (const Bytes name : node.inputs) read(name);
    for (const Bytes name : node.captures) read(name);
    seen.insert(node.outputs.begin(), node.outputs.end());
  }
  for (const ValueInfoProto& output : graph.outputs) read(output.name);
}

}  // namespace recurra::onnx
