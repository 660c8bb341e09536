#include <map>
#include <set>

#include "bindings.h"
#include "files.h"
#include "onnx/model.h"
#include "passes/node_kind.h"
#include "plan/program.h"
#include "session/feeds.h"
#include "text.h"

namespace recurra::python {
namespace {

template <class T>
const T* find_attribute(const Node& node, std::string_view name) {
  const auto found = node.attributes.find(name);
  return found == node.attributes.end() ? nullptr : std::get_if<T>(&found->second);
}

// What a graph and its subgraphs hold. No op has been checked, so nothing is taken for granted.
struct Census {
  std::map<std::string, int64_t> ops;
  nb::list cells;
  std::set<const void*> counted;
  int64_t parameters = 0;
  int64_t constant_bytes = 0;

  void add_cell(const Node& node) {
    const auto* direction = find_attribute<std::string>(node, "direction");
    const auto* hidden = find_attribute<int64_t>(node, "hidden_size");
    cells.append(nb::make_tuple(to_text(node.type), to_text(node.name),
                                to_text(direction != nullptr ? *direction : "forward"),
                                hidden != nullptr ? nb::cast(*hidden) : nb::none()));
  }

  void add(const Graph& graph) {
    for (const Value& value : graph.values) {
      if (!value.constant.defined() || !counted.insert(value.constant.raw()).second) continue;
      constant_bytes += value.constant.bytes();
      if (is_float(value.constant.dtype())) parameters += value.constant.elements();
    }
    for (const Node& node : graph.nodes) {
      ++ops[node.domain.empty() ? node.type : message(node.domain, ".", node.type)];
      if (is_cell(node)) add_cell(node);
      for (const auto& [name, attribute] : node.attributes) {
        if (const auto* body = std::get_if<Subgraph>(&attribute)) add(**body);
      }
    }
  }
};

nb::list describe_ports(const Graph& graph, std::span<const ValueId> values) {
  nb::list ports;
  for (const TensorInfo& info : describe_values(graph, values)) {
    nb::list dims;
    for (const Dimension& dim : info.shape)
      dims.append(dim.size >= 0 ? nb::cast(dim.size) : to_text(dim.name));
    ports.append(nb::make_tuple(to_text(info.name), to_text(name_of(info.dtype)),
                                info.has_shape ? nb::object(dims) : nb::none()));
  }
  return ports;
}

nb::list texts(const std::vector<std::string>& strings) {
  nb::list list;
  for (const std::string& string : strings) list.append(to_text(string));
  return list;
}

nb::dict counts(const std::map<std::string, int64_t>& numbers) {
  nb::dict dict;
  for (const auto& [name, number] : numbers) dict[to_text(name)] = number;
  return dict;
}

nb::dict describe_model(nb::handle source, const Options& options) {
  const Model model = load_model(source, [&](const auto& from) {
    return read_model(from, options.limits, ReadFor::kInspecting);
  });
  Census census;
  census.add(model.graph);
  nb::dict facts;
  facts["producer"] = to_text(model.producer);
  facts["opsets"] = counts(model.opsets);
  facts["inputs"] = describe_ports(model.graph, model.graph.inputs);
  facts["outputs"] = describe_ports(model.graph, model.graph.outputs);
  facts["ops"] = counts(census.ops);
  facts["cells"] = census.cells;
  facts["parameters"] = census.parameters;
  facts["constant_bytes"] = census.constant_bytes;
  facts["missing_ops"] = texts(missing_ops(model.graph));
  facts["unsupported_types"] = texts(model.unsupported_types);
  return facts;
}

}  // namespace

void bind_inspect(nb::module_& module) {
  using namespace nb::literals;
  module.def(
      "describe_model", &describe_model, "model"_a, "options"_a,
      "Facts about a model, even one that the engine cannot run.",
      nb::sig("def describe_model(model: object, options: Options) -> dict[str, typing.Any]"));
}

}  // namespace recurra::python
