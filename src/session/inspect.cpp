#include "recurra/inspect.h"

#include <set>
#include <utility>

#include "ir/traversal.h"
#include "onnx/model.h"
#include "passes/node_kind.h"
#include "plan/program.h"
#include "session/feeds.h"
#include "session/lowered_ops.h"

namespace recurra {
namespace {

// No op has been checked, so an attribute may be of any type.
template <class T>
std::optional<T> unchecked_attribute(const Node& node, std::string_view name) {
  const auto found = node.attributes.find(name);
  const T* value = found == node.attributes.end() ? nullptr : std::get_if<T>(&found->second);
  return value == nullptr ? std::nullopt : std::optional(*value);
}

// `counted` holds the constants seen so far, which graphs may share.
void take_census(const Graph& graph, std::set<const void*>& counted, ModelInfo& info) {
  for (const Value& value : graph.values) {
    if (!value.constant.defined() || !counted.insert(value.constant.raw()).second) continue;
    info.constant_bytes += value.constant.bytes();
    if (is_float(value.constant.dtype())) info.parameters += value.constant.elements();
  }
  for (const Node& node : graph.nodes) {
    ++info.ops[node.domain.empty() ? node.type : message(node.domain, ".", node.type)];
    if (is_cell(node)) {
      info.cells.push_back({node.type, node.name,
                            unchecked_attribute<std::string>(node, "direction").value_or("forward"),
                            unchecked_attribute<int64_t>(node, "hidden_size")});
    }
    for_each_subgraph(node, [&](const Subgraph& body) { take_census(*body, counted, info); });
  }
}

ModelInfo describe_model(Model model) {
  ModelInfo info = {.producer = std::move(model.producer),
                    .opsets = std::move(model.opsets),
                    .inputs = describe_values(model.graph, model.graph.inputs),
                    .outputs = describe_values(model.graph, model.graph.outputs),
                    .unsupported_types = std::move(model.unsupported_types)};
  std::set<const void*> counted;
  take_census(model.graph, counted, info);
  info.missing_ops = missing_ops(model.graph);
  for (const std::string& op : lowered_ops()) std::erase(info.missing_ops, op);
  try {
    lower_ops(model.graph);
  } catch (const Error& error) {
    info.unsupported_types.emplace_back(error.what());
  }
  return info;
}

}  // namespace

ModelInfo inspect(const std::filesystem::path& model, const Limits& limits) {
  return describe_model(read_model(model, limits, ReadFor::kInspecting));
}

ModelInfo inspect(std::span<const std::byte> model, const Limits& limits) {
  return describe_model(read_model(model, limits, ReadFor::kInspecting));
}

}  // namespace recurra
