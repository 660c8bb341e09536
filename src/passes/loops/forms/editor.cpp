#include "passes/loops/forms/editor.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "ir/traversal.h"
#include "ops/table.h"

namespace recurra::forms {

Editor::Editor(Graph& graph) : graph_(&graph) {
  for (Node& node : std::exchange(graph.nodes, {})) add(std::move(node));
}

void Editor::finish() {
  std::vector<Node> nodes;
  const std::vector<int> order = ancestors(graph_->outputs, [](ValueId) { return false; });
  nodes.reserve(order.size());
  for (const int index : order) nodes.push_back(current(index));
  graph_->nodes = std::move(nodes);
  remove_dead_nodes(*graph_);
}

int Editor::producer_index(ValueId value) const {
  return value != kNoValue && value < std::ssize(producers_) ? producers_[value] : -1;
}

const Node* Editor::producer(ValueId value) const {
  const int index = producer_index(value);
  return index < 0 ? nullptr : &nodes_[index];
}

const Node* Editor::made_by(ValueId value, std::string_view type) const {
  const Node* node = producer(value);
  return node != nullptr && node->is(type) ? node : nullptr;
}

std::optional<Ints> Editor::ints(ValueId value) const {
  constexpr int64_t kMostElements = 1 << 20;
  const Tensor* tensor = constant(value);
  if (tensor == nullptr || (tensor->dtype() != DType::kInt64 && tensor->dtype() != DType::kInt32) ||
      tensor->elements() > kMostElements) {
    return std::nullopt;
  }
  return to_ints(*tensor);
}

std::optional<Ints> Editor::list(const Node& node, std::string_view attribute, int input) const {
  if (const auto found = node.attributes.find(attribute); found != node.attributes.end()) {
    const auto* numbers = std::get_if<Ints>(&found->second);
    return numbers != nullptr ? std::optional(*numbers) : std::nullopt;
  }
  return node.input(input) == kNoValue ? Ints{} : ints(node.input(input));
}

void Editor::add(Node node) {
  producers_.resize(graph_->values.size(), -1);
  for (const ValueId value : node.outputs) {
    if (value != kNoValue) producers_[value] = size();
  }
  nodes_.push_back(std::move(node));
}

ValueId Editor::add(std::string_view type, Values inputs, Attributes attributes) {
  const ValueId output = graph_->add_value(message(type, ":", graph_->values.size()));
  add({.type = std::string(type),
       .inputs = std::move(inputs),
       .outputs = {output},
       .attributes = std::move(attributes),
       .domain = find_op(type)->internal ? kEngineDomain : ""});
  return output;
}

ValueId Editor::add_number(int64_t number) {
  return graph_->add_constant(ints_tensor({number}).reshaped({}));
}

void Editor::alias(ValueId value, ValueId same) {
  if (value != kNoValue) add({.type = "Identity", .inputs = {same}, .outputs = {value}});
}

std::vector<int> Editor::ancestors(std::span<const ValueId> roots,
                                   const std::function<bool(ValueId)>& stops) const {
  const auto behind = [&](ValueId value) {
    const int index = producer_index(value);
    return index < 0 || stops(value) ? -1 : index;
  };
  std::unordered_set<int> waiting;
  std::vector<int> found;
  const auto reach = [&](ValueId value) {
    const int index = behind(value);
    if (index >= 0 && waiting.insert(index).second) found.push_back(index);
  };
  for (const ValueId root : roots) reach(root);
  for (std::size_t done = 0; done < found.size();) {
    for (const ValueId input : nodes_[found[done++]].inputs) reach(input);
  }

  // The nodes keep their order, and a new one goes just before its first reader.
  std::ranges::sort(found);
  std::vector<int> order;
  std::vector<std::pair<int, std::size_t>> path;
  for (const int start : found) {
    if (waiting.erase(start) != 0) path.emplace_back(start, 0);
    while (!path.empty()) {
      auto& [index, input] = path.back();
      if (input == nodes_[index].inputs.size()) {
        order.push_back(index);
        path.pop_back();
      } else if (const int earlier = behind(nodes_[index].inputs[input++]);
                 waiting.erase(earlier) != 0) {
        path.emplace_back(earlier, 0);
      }
    }
  }
  return order;
}

Graph Editor::extract(std::span<const int> nodes, Values& inputs,
                      std::span<const ValueId> outputs) const {
  Graph part;
  std::unordered_map<ValueId, ValueId> inner{{kNoValue, kNoValue}};
  const auto define = [&](ValueId value) {
    part.values.push_back(graph_->values[value]);
    return inner[value] = static_cast<ValueId>(part.values.size() - 1);
  };
  const auto read = [&](ValueId value) {
    if (const auto found = inner.find(value); found != inner.end()) return found->second;
    if (constant(value) != nullptr) return define(value);
    inputs.push_back(value);
    return part.inputs.emplace_back(define(value));
  };
  for (const ValueId value : inputs) {
    part.inputs.push_back(define(value));
    part.values.back().constant = {};
    part.values.back().is_initializer = false;
  }
  for (const int index : nodes) {
    Node node = current(index);
    for (ValueId& value : node.inputs) value = read(value);
    for (ValueId& value : node.outputs) value = value == kNoValue ? kNoValue : define(value);
    part.nodes.push_back(std::move(node));
  }
  for (const ValueId value : outputs) part.outputs.push_back(read(value));
  return part;
}

Node Editor::current(int index) const {
  Node node = nodes_[index];
  for (ValueId& value : node.outputs) {
    if (producer_index(value) != index) value = kNoValue;
  }
  return node;
}

int64_t int_attribute(const Node& node, std::string_view name, int64_t fallback) {
  const auto found = node.attributes.find(name);
  const auto* number =
      found == node.attributes.end() ? nullptr : std::get_if<int64_t>(&found->second);
  return number != nullptr ? *number : fallback;
}

const std::string& shown_type(const Node& node) {
  return node.replaced_type.empty() ? node.type : node.replaced_type;
}

bool is_engine_op(const Node& node, std::string_view type) {
  return node.type == type && node.domain == kEngineDomain && !node.gradient_of;
}

bool is_well_formed(const Node& node) {
  try {
    return !node.gradient_of && make_op(node) != nullptr;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace recurra::forms
