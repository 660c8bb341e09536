#include "training/graphcore/listing.h"

#include <set>

#include "ir/traversal.h"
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

}  // namespace

std::vector<ListedGraph> list_graphs(const Program& program, std::span<const TensorType> inputs) {
  const Graph& main = program.graph();
  std::vector<ListedGraph> listing = {
      {main.name, &main, infer_types(main, inputs, program.settings())}};
  std::set<const Graph*> seen;
  std::set<std::string> names = {main.name};
  for (std::size_t next = 0; next < listing.size(); ++next) {
    for (const Node& node : listing[next].graph->nodes) {
      for_each_subgraph(node, [&](const Subgraph& body) {
        if (!seen.insert(body.get()).second) return;
        std::string name = body->name;
        while (!names.insert(name).second) name += message("/", listing.size());
        listing.push_back(
            {name, body.get(), body_types(node, *body, listing[next].types, program.settings())});
      });
    }
  }
  return listing;
}

}  // namespace recurra
