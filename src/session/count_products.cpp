#include "session/count_products.h"

#include <algorithm>

#include "ir/traversal.h"
#include "ops/attribute_reader.h"
#include "passes/node_kind.h"
#include "plan/prepare.h"

namespace recurra {
namespace {

bool is_product(const Node& node) {
  return is_cell(node) || is_any_of(node, {"MatMul", "Gemm", "Conv", "ConvTranspose"});
}

bool nests_product(const Node& node) {
  bool found = false;
  for_each_subgraph(node, [&](const Subgraph& body) {
    for (const Node& inner : body->nodes)
      found = found || is_product(inner) || nests_product(inner);
  });
  return found;
}

double size(const TensorType& type) { return static_cast<double>(type.shape.elements()); }
double bytes(const TensorType& type) {
  return size(type) * static_cast<double>(size_of(type.dtype));
}
double ratio(double number, int64_t by) { return by == 0 ? 0 : number / static_cast<double>(by); }

/// Makes constants of the inputs that are one integer, so that what follows from them folds away.
/// Gives the types of the other inputs.
std::vector<TensorType> specialise(Graph& graph, std::span<const Tensor> inputs) {
  std::vector<ValueId> open;
  std::vector<TensorType> types;
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    const Tensor& input = inputs[index];
    if (!is_float(input.dtype()) && input.elements() == 1) {
      graph.values[graph.inputs[index]].constant = input;
      continue;
    }
    open.push_back(graph.inputs[index]);
    types.push_back({input.dtype(), input.shape()});
  }
  graph.inputs = open;
  return types;
}

void count_cell(const Node& node, std::span<const TensorType> types,
                std::vector<ProductWork>& work) {
  const TensorType& x = types[node.input(kCellX)];
  const TensorType& w = types[node.input(kCellW)];
  const TensorType& r = types[node.input(kCellR)];
  const double tokens = static_cast<double>(x.shape[0] * x.shape[1]);
  const int64_t directions = r.shape[0];
  work.push_back({tokens * size(w), bytes(w)});
  work.insert(work.end(), directions,
              {ratio(tokens * size(r), directions), ratio(bytes(r), directions),
               x.shape[sequence_axis(node)]});
}

double multiply_adds(const Node& node, const TensorType& a, const TensorType& b,
                     const TensorType& result) {
  if (node.is("Conv")) return size(result) * ratio(size(b), b.shape[0]);
  if (node.is("ConvTranspose")) return size(a) * ratio(size(b), b.shape[0]);
  const bool transposed = AttributeReader(node).get<int64_t>("transA", 0) != 0;
  return size(result) * static_cast<double>(transposed ? a.shape[0] : a.shape.back());
}

}  // namespace

std::optional<std::vector<ProductWork>> count_products(Graph graph, std::span<const Tensor> inputs,
                                                       const Settings& settings) {
  const std::vector<TensorType> input_types = specialise(graph, inputs);
  prepare(graph, settings);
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
