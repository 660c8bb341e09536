#include "passes/streaming/probe.h"

#include <algorithm>

#include "ops/table.h"

namespace recurra {

Probe make_probe(const Graph& graph, std::span<const TensorType> inputs, int64_t units,
                 const GraphOracle& oracle) {
  Probe probe{.units = units, .types = oracle.infer_types(graph, inputs)};
  Graph arithmetic{.values = graph.values};
  std::vector<bool> computed(graph.values.size());
  const auto is_known = [&](ValueId value) {
    return value == kNoValue || computed[value] || arithmetic.constant(value) != nullptr;
  };
  for (const Node& node : graph.nodes) {
    Node known = node;
    if (kind_of(node) == OpKind::kMeasure) {
      const TensorType& type = probe.types[node.inputs[0]];
      if (type.dtype == DType::kUndefined) continue;
      // One number, repeated, stands in for what is measured.
      const Tensor sizes = ints_tensor({type.shape.begin(), type.shape.end()});
      known.inputs[0] =
          arithmetic.add_node("Expand", {arithmetic.add_constant(scalar_tensor(0, DType::kBool)),
                                         arithmetic.add_constant(sizes)});
    } else if (!std::ranges::all_of(node.inputs, is_known) || find_op(node)->random) {
      continue;
    }
    arithmetic.nodes.push_back(std::move(known));
    for (const ValueId value : node.outputs) {
      if (value == kNoValue) continue;
      computed[value] = true;
      arithmetic.outputs.push_back(value);
    }
  }
  for (const Value& value : graph.values) probe.values.push_back(value.constant);
  if (!arithmetic.outputs.empty()) {
    const std::vector<Tensor> results = oracle.evaluate(arithmetic);
    for (std::size_t i = 0; i < results.size(); ++i)
      probe.values[arithmetic.outputs[i]] = results[i];
  }
  return probe;
}

}  // namespace recurra
