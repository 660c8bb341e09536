#include "session/count_products.h"

#include <algorithm>

#include "ir/traversal.h"
#include "ops/table.h"
#include "plan/prepare.h"

namespace recurra {
namespace {

bool is_product(const Node& node) {
  return kind_of(node) == OpKind::kProduct || kind_of(node) == OpKind::kRecurrence;
}

bool nests_product(const Node& node) {
  bool found = false;
  for_each_subgraph(node, [&](const Subgraph& body) {
    for (const Node& inner : body->nodes)
      found = found || is_product(inner) || nests_product(inner);
  });
  return found;
}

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
    if (std::ranges::any_of(node.inputs, is_unknown) || is_unknown(node.output(0)))
      return std::nullopt;
    const auto own = make_op(node)->products(TypedNode(graph, types, node));
    if (!own) return std::nullopt;
    work.insert(work.end(), own->begin(), own->end());
  }
  return work;
}

}  // namespace recurra
