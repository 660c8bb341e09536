#include "passes/streaming/first_states.h"

#include <algorithm>
#include <cmath>

namespace recurra {
namespace {

/// Floats that differ from each other and from 0, and else zeros.
Tensor stand_in(const TensorType& type, ValueId seed) {
  if (!is_float(type.dtype)) return Tensor::zeros(type.dtype, type.shape);
  const Tensor numbers(DType::kFloat64, type.shape);
  for (int64_t index = 0; index < numbers.elements(); ++index) {
    numbers.data<double>()[index] = 0.5 + 0.4 * std::sin(static_cast<double>(3 * index + seed));
  }
  return convert(numbers, type.dtype);
}

bool agree_up_to_rounding(const Tensor& a, const Tensor& b) {
  const double tolerance = a.dtype() == DType::kFloat16 ? 1e-2 : 1e-4;
  return std::ranges::equal(to_doubles(a), to_doubles(b), [&](double x, double y) {
    return !(std::abs(x - y) > tolerance * (1 + std::abs(x))) && std::isnan(x) == std::isnan(y);
  });
}

}  // namespace

void check_first_states(const StreamContext& ctx, const GraphOracle& oracle) {
  const Probe& probe = ctx.probes()[0];
  for (const Node& node : ctx.graph().nodes) {
    if (!node.is("Scan") || ctx.find_input(node, Timing::Kind::kFrames) < 0) continue;
    std::vector<std::size_t> widened;
    for (std::size_t state = 0; ctx.timing(node.output(state)).kind == Timing::Kind::kLatest;
         ++state) {
      if (!ctx.timing(node.inputs[state]).from_state &&
          ctx.type(node.inputs[state]).shape != ctx.type(node.outputs[state]).shape) {
        widened.push_back(state);
      }
    }
    if (widened.empty()) continue;

    // The loop on made-up inputs, from the states as they are and as a stream would have them.
    Graph given{.values = ctx.graph().values, .nodes = {node}, .outputs = node.outputs};
    for (const ValueId value : node.inputs) {
      if (value == kNoValue) continue;
      const Tensor& known = probe.values[value];
      given.values[value].constant = known.defined() ? known : stand_in(ctx.type(value), value);
    }
    Graph broadcast{.values = given.values, .outputs = node.outputs};
    Node loop = node;
    for (const std::size_t state : widened) {
      const Shape& shape = ctx.type(node.outputs[state]).shape;
      const ValueId sizes = broadcast.add_constant(ints_tensor({shape.begin(), shape.end()}));
      loop.inputs[state] = broadcast.add_node("Expand", {node.inputs[state], sizes});
    }
    broadcast.nodes.push_back(std::move(loop));
    bool agrees = false;
    try {
      agrees = std::ranges::equal(oracle.evaluate(given), oracle.evaluate(broadcast),
                                  agree_up_to_rounding);
    } catch (const Error&) {
      // What cannot be tried is not trusted.
    }
    if (agrees) continue;
    const std::size_t state = widened[0];
    ctx.refuse(node, "its first state ", quote(ctx.graph().values[node.inputs[state]].name),
               " has shape ", ctx.type(node.inputs[state]).shape, " and its later ones ",
               ctx.type(node.outputs[state]).shape,
               ", and its first step depends on that; give the first state the later shape");
  }
}

}  // namespace recurra
