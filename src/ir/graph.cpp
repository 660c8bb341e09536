#include "ir/graph.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace recurra {
namespace {

bool same_attribute(const Attribute& a, const Attribute& b) {
  if (a.index() != b.index()) return false;
  return std::visit(
      [&]<class T>(const T& value) {
        if constexpr (std::is_same_v<T, Tensor>) {
          return same_tensor(value, std::get<T>(b));
        } else {
          return value == std::get<T>(b);
        }
      },
      a);
}

}  // namespace

std::vector<TensorType> types_of(std::span<const Tensor> tensors) {
  std::vector<TensorType> types;
  types.reserve(tensors.size());
  for (const Tensor& tensor : tensors) types.push_back({tensor.dtype(), tensor.shape()});
  return types;
}

ValueId Graph::add_value(std::string value_name) {
  values.emplace_back().name = std::move(value_name);
  return static_cast<ValueId>(values.size() - 1);
}

ValueId Graph::add_constant(Tensor tensor, std::string value_name) {
  const ValueId value = add_value(std::move(value_name));
  values[value].constant = std::move(tensor);
  return value;
}

ValueId Graph::add_node(std::string type, std::vector<ValueId> node_inputs, Attributes attributes,
                        std::string domain) {
  const ValueId output = add_value(message(type, ":", values.size()));
  nodes.push_back({.type = std::move(type),
                   .inputs = std::move(node_inputs),
                   .outputs = {output},
                   .attributes = std::move(attributes),
                   .domain = std::move(domain)});
  return output;
}

ValueId Graph::find_value(std::string_view value_name) const {
  const auto found = std::ranges::find(values, value_name, &Value::name);
  return found == values.end() ? kNoValue : static_cast<ValueId>(found - values.begin());
}

const Tensor* Graph::constant(ValueId value) const {
  return value != kNoValue && values[value].constant.defined() ? &values[value].constant : nullptr;
}

std::vector<int> count_uses(const Graph& graph) {
  std::vector<int> uses(graph.values.size());
  const auto count = [&](const std::vector<ValueId>& values) {
    for (const ValueId value : values) {
      if (value != kNoValue) ++uses[value];
    }
  };
  for (const Node& node : graph.nodes) count(node.inputs);
  count(graph.outputs);
  return uses;
}

std::vector<int> find_producers(const Graph& graph) {
  std::vector<int> producers(graph.values.size(), -1);
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    for (const ValueId value : graph.nodes[index].outputs) {
      if (value != kNoValue) producers[value] = index;
    }
  }
  return producers;
}

std::string describe(const Graph& graph, const Node& node) {
  const std::string quoted_type =
      quote(node.replaced_type.empty() ? node.display_type() : node.replaced_type);
  const std::string type = quoted_type.substr(1, quoted_type.size() - 2);
  if (!node.name.empty()) return message(type, " node ", quote(node.name));
  for (const ValueId value : node.outputs) {
    if (value != kNoValue)
      return message(type, " node that makes ", quote(graph.values[value].name));
  }
  return message(type, " node");
}

bool same_tensor(const Tensor& a, const Tensor& b) {
  return a.dtype() == b.dtype() && a.shape() == b.shape() &&
         (a.raw() == b.raw() || a.bytes() == 0 || std::memcmp(a.raw(), b.raw(), a.bytes()) == 0);
}

bool same_operation(const Node& a, const Node& b) {
  return a.type == b.type && a.domain == b.domain && a.opset == b.opset &&
         a.gradient_of == b.gradient_of && a.inputs.size() == b.inputs.size() &&
         a.outputs.size() == b.outputs.size() &&
         std::ranges::equal(a.attributes, b.attributes, [](const auto& x, const auto& y) {
           return x.first == y.first && same_attribute(x.second, y.second);
         });
}

}  // namespace recurra
