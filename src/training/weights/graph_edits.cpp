#include "training/weights/graph_edits.h"

#include <algorithm>
#include <utility>

#include "ir/traversal.h"

namespace recurra {
namespace {

void widen(Tensor& tensor) {
  if (tensor.dtype() == DType::kFloat16) tensor = convert(tensor, DType::kFloat32);
}

/// Makes the named constants of the node's subgraphs captures of new constants of `graph`.
void hoist_from_node(Graph& graph, std::size_t index, const std::set<std::string>& names) {
  std::vector<std::pair<Subgraph*, Graph>> bodies;
  std::vector<Value> hoisted;
  for (auto& [key, attribute] : graph.nodes[index].attributes) {
    auto* subgraph = std::get_if<Subgraph>(&attribute);
    if (subgraph == nullptr) continue;
    Graph& body = bodies.emplace_back(subgraph, **subgraph).second;
    hoist_constants(body, names);
    for (const Value& value : body.values) {
      if (value.constant.defined() && names.contains(value.name)) hoisted.push_back(value);
    }
  }
  if (hoisted.empty()) return;
  for (auto& [subgraph, body] : bodies) {
    const auto own = find_constants_by_name(body);
    for (const Value& value : hoisted) {
      const auto found = own.find(value.name);
      const ValueId id = found != own.end() ? found->second : body.add_value();
      body.values[id] = {.name = value.name};
      body.inputs.push_back(id);
    }
    *subgraph = std::make_shared<const Graph>(std::move(body));
  }
  Node& node = graph.nodes[index];
  for (const Value& value : hoisted) {
    node.inputs.push_back(graph.add_value());
    graph.values.back() = value;
  }
  std::get<int64_t>(node.attributes["captures"]) += std::ssize(hoisted);
}

}  // namespace

std::map<std::string, ValueId> find_constants_by_name(const Graph& graph) {
  std::map<std::string, ValueId> ids;
  for (ValueId id = 0; id < std::ssize(graph.values); ++id) {
    if (graph.constant(id) != nullptr) ids.emplace(graph.values[id].name, id);
  }
  return ids;
}

std::set<std::string> all_names(const Graph& graph) {
  std::set<std::string> names;
  for (const Value& value : graph.values) names.insert(value.name);
  for (const Node& node : graph.nodes) {
    for_each_subgraph(node, [&](const Subgraph& body) { names.merge(all_names(*body)); });
  }
  return names;
}

std::string add_part_name(std::set<std::string>& names, const std::string& stem) {
  for (int number = 2;; ++number) {
    const auto [name, is_new] = names.insert(message(stem, "~", number));
    if (is_new) return *name;
  }
}

void widen_half(Graph& graph) {
  for (Value& value : graph.values) {
    widen(value.constant);
    if (value.declared_dtype == DType::kFloat16) value.declared_dtype = DType::kFloat32;
  }
  for (Node& node : graph.nodes) {
    for (auto& [name, attribute] : node.attributes) {
      if (auto* tensor = std::get_if<Tensor>(&attribute)) widen(*tensor);
      auto* code = std::get_if<int64_t>(&attribute);
      if (code != nullptr && (name == "to" || name == "dtype") &&
          *code == static_cast<int64_t>(DType::kFloat16)) {
        *code = static_cast<int64_t>(DType::kFloat32);
      }
    }
  }
  rewrite_subgraphs(graph, widen_half);
}

void hoist_constants(Graph& graph, const std::set<std::string>& names) {
  for (std::size_t index = 0; index < graph.nodes.size(); ++index) {
    hoist_from_node(graph, index, names);
  }
}

Tensor make_input(Graph& graph, ValueId constant) {
  graph.inputs.push_back(constant);
  Value& value = graph.values[constant];
  value.is_initializer = false;
  value.declared_dtype = value.constant.dtype();
  value.declared_shape.emplace();
  for (const int64_t size : value.constant.shape()) value.declared_shape->push_back({size, ""});
  return std::exchange(value.constant, {}).clone();
}

void chain_statistics(Graph& graph) {
  std::map<ValueId, ValueId> latest;
  for (Node& node : graph.nodes) {
    if (!gathers_statistics(node)) continue;
    for (const int part : {0, 1}) {
      const ValueId running = node.input(kRunningMeanInput + part);
      const ValueId next = node.output(1 + part);
      if (running == kNoValue || next == kNoValue) continue;
      ValueId& last = latest.try_emplace(running, running).first->second;
      node.inputs[kRunningMeanInput + part] = std::exchange(last, next);
    }
  }
}

void use_inference_mode(Graph& graph) {
  for (Node& node : graph.nodes) {
    if (node.is("Dropout") && node.inputs.size() > 2) node.inputs.resize(2);
    if (gathers_statistics(node)) {
      node.attributes.erase("training_mode");
      node.outputs.resize(1);
    }
  }
  rewrite_subgraphs(graph, [](Graph& body) { use_inference_mode(body); });
}

void use_inference_mode(const Graph& graph, const ModelSource& source, ModelEdits& edits) {
  const std::vector<int> uses = count_uses(graph);
  const auto is_unread = [&](ValueId value) { return value == kNoValue || uses[value] == 0; };
  for (const Node& node : graph.nodes) {
    if (node.output(0) == kNoValue) continue;
    const std::string& name = graph.values[node.output(0)].name;
    if (!is_editable(source, name)) continue;
    // A mode that is fed stays the caller's to choose.
    const Tensor* mode = node.is("Dropout") ? graph.constant(node.input(2)) : nullptr;
    if (mode != nullptr && to_ints(*mode) == std::vector<int64_t>{1}) {
      edits.nodes[name].inputs[2] = "";
    }
    if (gathers_statistics(node) &&
        std::all_of(node.outputs.begin() + 1, node.outputs.end(), is_unread)) {
      edits.nodes[name].outputs = 1;
      edits.nodes[name].dropped_attributes = {"training_mode"};
    }
  }
}

}  // namespace recurra
