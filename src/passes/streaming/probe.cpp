#include "passes/streaming/probe.h"

#include <algorithm>

#include "ops/attribute_reader.h"
#include "ops/table.h"
#include "passes/node_kind.h"

namespace recurra {
namespace {

Tensor measure(const Node& node, const Shape& shape) {
  if (node.is("Size")) return ints_tensor({shape.elements()}).reshaped({});
  AttributeReader attributes(node);
  const int64_t rank = shape.rank();
  const auto bound = [&](std::string_view name, int64_t fallback) {
    const auto axis = attributes.get<int64_t>(name, fallback);
    return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  const int64_t start = bound("start", 0);
  return ints_tensor({shape.begin() + start, shape.begin() + std::max(start, bound("end", rank))});
}

}  // namespace

Probe make_probe(const Graph& graph, std::span<const TensorType> inputs, int64_t units,
                 const GraphOracle& oracle) {
  Probe probe{.units = units, .types = oracle.infer_types(graph, inputs)};
  Graph arithmetic{.values = graph.values};
  std::vector<bool> computed(graph.values.size());
  const auto is_known = [&](ValueId value) {
    return value == kNoValue || computed[value] || arithmetic.constant(value) != nullptr;
  };
  for (const Node& node : graph.nodes) {
    if (is_any_of(node, {"Shape", "Size"})) {
      const TensorType& type = probe.types[node.inputs[0]];
      if (type.dtype != DType::kUndefined && node.output(0) != kNoValue) {
        arithmetic.values[node.outputs[0]].constant = measure(node, type.shape);
      }
    } else if (std::ranges::all_of(node.inputs, is_known) && !find_op(node)->random) {
      arithmetic.nodes.push_back(node);
      for (const ValueId value : node.outputs) {
        if (value == kNoValue) continue;
        computed[value] = true;
        arithmetic.outputs.push_back(value);
      }
    }
  }
  for (const Value& value : arithmetic.values) probe.values.push_back(value.constant);
  if (!arithmetic.outputs.empty()) {
    const std::vector<Tensor> results = oracle.evaluate(arithmetic);
    for (std::size_t i = 0; i < results.size(); ++i)
      probe.values[arithmetic.outputs[i]] = results[i];
  }
  return probe;
}

}  // namespace recurra
