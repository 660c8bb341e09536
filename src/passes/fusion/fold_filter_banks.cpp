#include "passes/fusion/fold_filter_banks.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <span>

#include "ops/attribute_reader.h"
#include "ops/conv/fold_frames.h"

namespace recurra {
namespace {

// The weights for folded frames. Nothing unless each filter mirrors with the sign of its share of
// the bank, to within the rounding of a weight or the dust that double precision leaves for a zero.
std::optional<Tensor> folded_weights(const Tensor& w, const FramePairs& pairs,
                                     const std::vector<double>& signs, double dust) {
  const int64_t outputs = w.shape()[0];
  if (outputs % std::ssize(signs) != 0) return {};
  Tensor folded(DType::kFloat32, {outputs, pairs.length(), 1});
  for (int64_t m = 0; m < outputs; ++m) {
    const double sign = signs[m / (outputs / std::ssize(signs))];
    const float* filter = w.data<float>() + m * pairs.taps;
    float* to = folded.data<float>() + m * pairs.length();
    for (int64_t i = 0; i < pairs.pairs(); ++i) {
      const int64_t front = pairs.skipped + i;
      const int64_t back = pairs.taps - 1 - i;
      const double mean = (filter[front] + sign * filter[back]) / 2;
      if (!(std::abs(filter[front] - mean) <= 0x1p-23 * std::abs(mean) + dust)) return {};
      to[i] = static_cast<float>(front == back ? mean / 2 : mean);
    }
    if (pairs.skipped != 0) to[pairs.pairs()] = filter[0];
  }
  return folded;
}

bool is_filter_bank(const Node& conv, const Tensor* w) {
  if (w == nullptr || w->dtype() != DType::kFloat32 || w->shape().rank() != 3) return false;
  const Shape& shape = w->shape();
  AttributeReader attributes(conv);
  const auto is = [&](std::string_view name, int64_t value) {
    return attributes.get<std::vector<int64_t>>(name, {value}) == std::vector{value};
  };
  // The frames are stored, so they may take no more than a few times the room of the result.
  return shape[1] == 1 && shape[2] >= FramePairs::kLeastTaps && shape[2] <= 4 * shape[0] &&
         attributes.get<int64_t>("group", 1) == 1 && is("dilations", 1) &&
         is("kernel_shape", shape[2]);
}

// Rewrites the Conv, and gives the node that must run before it.
std::optional<Node> fold(Graph& graph, Node& conv) {
  if (!conv.is("Conv") || !is_filter_bank(conv, graph.constant(conv.input(1)))) return {};
  const Tensor w = *graph.constant(conv.input(1));
  double largest = 0;
  for (const double weight : std::span(w.data<float>(), w.elements())) {
    largest = std::max(largest, std::abs(weight));
  }
  if (!std::isfinite(largest)) return {};
  // A periodic window mirrors about the tap after the middle, which leaves the first one over.
  for (const int64_t skipped : {0, 1}) {
    for (const std::vector<double>& signs : {std::vector{1.0}, {-1.0}, {1.0, -1.0}, {-1.0, 1.0}}) {
      const auto weights = folded_weights(w, {w.shape()[2], skipped}, signs, 1e-12 * largest);
      if (!weights) continue;
      Node frames{.type = "FoldFrames",
                  .inputs = {conv.input(0)},
                  .outputs = {graph.add_value("frames")},
                  .attributes = conv.attributes,
                  .name = conv.name,
                  .domain = kEngineDomain,
                  .replaced_type = conv.type};
      frames.attributes.erase("group");
      frames.attributes["kernel_shape"] = std::vector{w.shape()[2]};
      frames.attributes["skipped"] = skipped;
      frames.attributes["signs"] = signs;
      conv.inputs[0] = frames.outputs[0];
      conv.inputs[1] = graph.add_constant(*weights, graph.values[conv.input(1)].name + ":folded");
      conv.attributes = {{"group", int64_t{std::ssize(signs)}}};
      return frames;
    }
  }
  return {};
}

}  // namespace

void fold_filter_banks(Graph& graph) {
  std::vector<Node> nodes;
  for (Node& node : graph.nodes) {
    if (auto frames = fold(graph, node)) nodes.push_back(*std::move(frames));
    nodes.push_back(std::move(node));
  }
  graph.nodes = std::move(nodes);
}

}  // namespace recurra
