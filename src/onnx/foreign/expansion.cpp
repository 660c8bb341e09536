#include "onnx/foreign/expansion.h"

#include <algorithm>
#include <utility>

#include "ops/table.h"

namespace recurra::onnx {

Tensor Expansion::constant(std::size_t index) const {
  const Tensor* tensor = graph_->constant(input(index));
  return tensor != nullptr ? *tensor : Tensor();
}

Attributes Expansion::attributes_but(std::initializer_list<std::string_view> names) {
  Attributes others;
  for (const auto& entry : node_->attributes) {
    if (std::ranges::count(names, entry.first) != 0) continue;
    attributes_.ignore(entry.first);
    others.insert(entry);
  }
  return others;
}

void Expansion::append(std::string_view type, std::vector<ValueId> inputs,
                       std::vector<ValueId> outputs, Attributes attributes) {
  while (!inputs.empty() && inputs.back() == kNoValue) inputs.pop_back();
  made_.insert(made_.end(), outputs.begin(), outputs.end());
  graph_->nodes.push_back({.type = std::string(type),
                           .inputs = std::move(inputs),
                           .outputs = std::move(outputs),
                           .attributes = std::move(attributes),
                           .name = node_->name,
                           .domain = find_op(type)->internal ? kEngineDomain : "",
                           .replaced_type = node_->type});
}

std::vector<ValueId> Expansion::add_all(std::string_view type, std::vector<ValueId> inputs,
                                        Attributes attributes, std::size_t outputs) {
  std::vector<ValueId> values(outputs);
  for (ValueId& value : values)
    value = graph_->add_value(message(node_->type, ":", graph_->values.size()));
  append(type, std::move(inputs), values, std::move(attributes));
  return values;
}

ValueId Expansion::add(std::string_view type, std::vector<ValueId> inputs, Attributes attributes) {
  return add_all(type, std::move(inputs), std::move(attributes), 1)[0];
}

ValueId Expansion::number(double value, ValueId like) {
  return add("CastLike", {add_constant(scalar_tensor(value, DType::kFloat64)), like});
}

ValueId Expansion::plus(ValueId x, ValueId addend) {
  return addend == kNoValue ? x : add("Add", {x, addend});
}

ValueId Expansion::times(ValueId x, double factor) {
  return factor == 1 ? x : add("Mul", {x, number(factor, x)});
}

void Expansion::set_output(std::size_t index, ValueId value) {
  if (wants_output(index)) append("Identity", {value}, {node_->outputs[index]}, {});
}

void Expansion::become(std::string_view type) {
  append(type, node_->inputs, node_->outputs, attributes_but({}));
}

void Expansion::finish() const {
  attributes_.finish();
  for (std::size_t index = 0; index < node_->outputs.size(); ++index) {
    if (wants_output(index) && std::ranges::count(made_, node_->outputs[index]) == 0)
      fail("its output ", index, " is not supported. Export the model without it.");
  }
}

}  // namespace recurra::onnx
