#include "training/graphcore/listing.h"

#include <set>
#include <utility>

#include "plan/prepare.h"

namespace recurra {
namespace {

std::vector<TensorType> body_types(const Node& node, const Graph& body,
                                   const std::vector<TensorType>& outer, const Settings& settings) {
  std::vector<TensorType> inputs;
  for (const ValueId input : node.inputs) {
    if (input != kNoValue && outer[input].dtype != DType::kUndefined) {
      inputs.push_back(outer[input]);
    }
  }
  if (node.type == "Call" && inputs.size() == body.inputs.size()) {
    return infer_types(body, inputs, settings);
  }
  return std::vector<TensorType>(body.values.size());
}

struct TypedGraph {
  const Graph* graph;
  std::vector<TensorType> types;

  std::vector<ListedValue> list(const std::vector<ValueId>& values) const {
    std::vector<ListedValue> listed;
    for (int slot = 0; slot < std::ssize(values); ++slot) {
      const ValueId value = values[slot];
      if (value != kNoValue) listed.push_back({slot, graph->values[value].name, types[value]});
    }
    return listed;
  }
};

}  // namespace

std::vector<ListedGraph> list_graphs(const Program& program, std::span<const TensorType> inputs) {
  const Graph& main = program.graph();
  std::vector<TypedGraph> queue = {{&main, infer_types(main, inputs, program.settings())}};
  std::map<const Graph*, std::string> names = {{&main, main.name}};
  std::set<std::string> taken = {main.name};
  std::vector<ListedGraph> listing;
  while (listing.size() < queue.size()) {
    const TypedGraph typed = std::move(queue[listing.size()]);
    listing.push_back({names[typed.graph]});
    for (const Node& node : typed.graph->nodes) {
      ListedNode listed = {node.display_type(), node.name, typed.list(node.inputs),
                           typed.list(node.outputs)};
      for (const auto& [key, attribute] : node.attributes) {
        const auto* body = std::get_if<Subgraph>(&attribute);
        if (body == nullptr) continue;
        const auto [entry, is_new] = names.try_emplace(body->get(), (*body)->name);
        if (is_new) {
          while (!taken.insert(entry->second).second) entry->second += message("/", queue.size());
          queue.push_back({body->get(), body_types(node, **body, typed.types, program.settings())});
        }
        listed.subgraphs[key] = entry->second;
      }
      listing.back().nodes.push_back(std::move(listed));
    }
  }
  return listing;
}

}  // namespace recurra
