#include "runtime/count_products.h"

#include <algorithm>

#include "runtime/prepare.h"

namespace recurra {
namespace {

bool is_cell(const Node& node) { return node.is("LSTM") || node.is("GRU") || node.is("RNN"); }

bool is_product(const Node& node) {
  return is_cell(node) || node.is("MatMul") || node.is("Gemm") || node.is("Conv") ||
         node.is("ConvTranspose");
}

bool nests_product(const Node& node) {
  for (const auto& [name, attribute] : node.attributes) {
    const auto* body = std::get_if<Subgraph>(&attribute);
    if (body == nullptr) continue;
    for (const Node& inner : (*body)->nodes) {
      if (is_product(inner) || nests_product(inner)) return true;
    }
  }
  return false;
}

bool is_set(const Node& node, std::string_view attribute) {
  const auto found = node.attributes.find(attribute);
  return found != node.attributes.end() && std::get<int64_t>(found->second) != 0;
}

double size(const TensorType& type) { return static_cast<double>(type.shape.elements()); }
double bytes(const TensorType& type) {
  return size(type) * static_cast<double>(size_of(type.dtype));
}
double ratio(double number, int64_t by) { return by == 0 ? 0 : number / static_cast<double>(by); }

/// Fixes the inputs' shapes and the integer inputs' values, so that branches on them fold away.
std::vector<TensorType> specialise(Graph& graph, std::span<const Tensor> inputs) {
  std::vector<ValueId> open;
  std::vector<TensorType> types;
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    const Tensor& input = inputs[index];
    Value& value = graph.values[graph.inputs[index]];
    if (!is_float(input.dtype()) && input.elements() == 1) {
      value.constant = input;
      continue;
    }
    value.declared_shape.emplace();
    for (const int64_t dim : input.shape()) value.declared_shape->push_back({.size = dim});
    open.push_back(graph.inputs[index]);
    types.push_back({input.dtype(), input.shape()});
  }
  graph.inputs = open;
  return types;
}

void count_cell(const Node& node, std::span<const TensorType> types,
                std::vector<ProductWork>& work) {
  const TensorType& x = types[node.input(0)];
  const TensorType& w = types[node.input(1)];
  const TensorType& r = types[node.input(2)];
  const double tokens = static_cast<double>(x.shape[0] * x.shape[1]);
  const int64_t directions = r.shape[0];
  work.push_back({tokens * size(w), bytes(w)});
  work.insert(work.end(), directions,
              {ratio(tokens * size(r), directions), ratio(bytes(r), directions),
               x.shape[is_set(node, "layout") ? 1 : 0]});
}

double multiply_adds(const Node& node, const TensorType& a, const TensorType& b,
                     const TensorType& result) {
  if (node.is("Conv")) return size(result) * ratio(size(b), b.shape[0]);
  if (node.is("ConvTranspose")) return size(a) * ratio(size(b), b.shape[0]);
  return size(result) * static_cast<double>(is_set(node, "transA") ? a.shape[0] : a.shape.back());
}

}  // namespace

std::optional<std::vector<ProductWork>> count_products(Graph graph, std::span<const Tensor> inputs,
                                                       const Settings& settings) {
  const std::vector<TensorType> input_types = specialise(graph, inputs);
  simplify(graph, settings);
  const std::vector<TensorType> types = infer_types(graph, input_types, settings);
  const auto is_unknown = [&](ValueId value) {
    return value != kNoValue && types[value].dtype == DType::kUndefined;
  };
  std::vector<ProductWork> work;
  for (const Node& node : graph.nodes) {
    if (nests_product(node)) return std::nullopt;
    if (!is_product(node)) continue;
    if (std::ranges::any_of(node.inputs, is_unknown)) return std::nullopt;
    if (is_cell(node)) {
      count_cell(node, types, work);
      continue;
    }
    if (is_unknown(node.output(0))) return std::nullopt;
    const TensorType& b = types[node.input(1)];
    work.push_back({multiply_adds(node, types[node.input(0)], b, types[node.output(0)]),
                    graph.constant(node.input(1)) != nullptr ? bytes(b) : 0});
  }
  return work;
}

}  // namespace recurra
