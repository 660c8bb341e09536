#include "passes/fusion/conv_activation.h"

#include <cmath>
#include <limits>

#include "ops/attribute_reader.h"

namespace recurra {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kLargestFloat = std::numeric_limits<float>::max();

float attribute(const Node& node, std::string_view name, float fallback) {
  return static_cast<float>(AttributeReader(node).get<double>(name, fallback));
}

ConvActivation hard_sigmoid(const Node& node, ConvActivation::Kind kind) {
  return {kind, attribute(node, "alpha", 0.2F), attribute(node, "beta", 0.5F)};
}

std::optional<ConvActivation> clamp_of(const FusionGraph& graph, const Node* clip) {
  if (clip == nullptr) return {};
  const auto bound = [&](int index, const char* name, float fallback) -> std::optional<double> {
    if (clip->input(index) == kNoValue) return attribute(*clip, name, fallback);
    return graph.number(clip->input(index), 1);
  };
  const auto low = bound(1, "min", -kLargestFloat);
  const auto high = bound(2, "max", kLargestFloat);
  if (!low || !high || !(*low <= *high)) return {};
  return {{ConvActivation::kClamp, static_cast<float>(*low), static_cast<float>(*high)}};
}

// The only reader of `value`, if it divides by `divisor` or multiplies by its reciprocal.
const Node* division(const FusionGraph& graph, ValueId value, double divisor, int rank) {
  if (const Node* div = graph.only_reader(value, "Div")) {
    return graph.number(div->input(1), rank) == divisor ? div : nullptr;
  }
  const Node* mul = graph.only_reader(value, "Mul");
  const auto factor = mul != nullptr ? graph.number(other_input(*mul, value), rank) : std::nullopt;
  return factor && std::abs(*factor * divisor - 1) < 2e-7 ? mul : nullptr;
}

// x * HardSigmoid(x), or x * Clip(x + c, 0, h) / h with the division on either side of the product.
std::optional<MatchedActivation> match_hard_swish(const FusionGraph& graph, ValueId x,
                                                  const Node* gate, const Node* product, int rank) {
  if (gate == nullptr || product == nullptr) return {};
  const auto feeds_product = [&](const Node* node) {
    return graph.only_reader(node->output(0), "Mul") == product;
  };
  if (gate->is("HardSigmoid") && feeds_product(gate)) {
    return {{hard_sigmoid(*gate, ConvActivation::kHardSwish), {gate, product}}};
  }
  if (!gate->is("Add")) return {};
  const auto shift = graph.number(other_input(*gate, x), rank);
  const Node* clip = graph.only_reader(gate->output(0), "Clip");
  const auto clamp = clamp_of(graph, clip);
  if (!shift || !clamp || clamp->a != 0 || !std::isnormal(1 / clamp->b)) return {};
  const ConvActivation swish{ConvActivation::kHardSwish, 1 / clamp->b,
                             static_cast<float>(*shift / clamp->b)};
  if (feeds_product(clip)) {
    const Node* last = division(graph, product->output(0), clamp->b, rank);
    if (last != nullptr) return {{swish, {gate, clip, product, last}}};
  } else if (const Node* scaled = division(graph, clip->output(0), clamp->b, rank)) {
    if (feeds_product(scaled)) return {{swish, {gate, clip, scaled, product}}};
  }
  return {};
}

}  // namespace

std::optional<MatchedActivation> match_activation(const FusionGraph& graph, ValueId x,
                                                  const ConvWeights& weights) {
  if (const Node* relu = graph.only_reader(x, "Relu")) {
    return {{{ConvActivation::kClamp, 0, kInfinity}, {relu}}};
  }
  if (const Node* clip = graph.only_reader(x, "Clip")) {
    if (const auto clamp = clamp_of(graph, clip)) return {{*clamp, {clip}}};
  }
  if (const Node* leaky = graph.only_reader(x, "LeakyRelu")) {
    const std::vector<double> slopes(weights.outputs(), attribute(*leaky, "alpha", 0.01F));
    return {{{ConvActivation::kLeaky}, {leaky}, slopes}};
  }
  if (const Node* prelu = graph.only_reader(x, "PRelu")) {
    if (const auto slopes = weights.per_channel(graph, prelu->input(1))) {
      return {{{ConvActivation::kLeaky}, {prelu}, *slopes}};
    }
  }
  if (const Node* gate = graph.only_reader(x, "HardSigmoid")) {
    return {{hard_sigmoid(*gate, ConvActivation::kHardSigmoid), {gate}}};
  }
  if (const Node* swish = graph.only_reader(x, "HardSwish")) {
    return {{{ConvActivation::kHardSwish, 1.0F / 6, 0.5F}, {swish}}};
  }
  const auto readers = graph.readers(x);
  if (readers.size() != 2) return {};
  return match_hard_swish(graph, x, readers[0], readers[1], weights.rank());
}

}  // namespace recurra
