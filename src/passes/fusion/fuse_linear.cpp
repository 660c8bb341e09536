#include "passes/fusion/fuse_linear.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "ops/attribute_reader.h"
#include "ops/conv/fused_conv.h"
#include "passes/fusion/conv_activation.h"
#include "passes/fusion/conv_weights.h"
#include "passes/fusion/fold_filter_banks.h"

namespace recurra {
namespace {

std::vector<int64_t> ints_of(const Node& node, std::string_view name) {
  return AttributeReader(node).get<std::vector<int64_t>>(name, {});
}

bool all_equal(const std::vector<int64_t>& values, int64_t value) {
  return std::ranges::count(values, value) == std::ssize(values);
}

// Moves a Pad of zeros in front of a Conv into the Conv's own padding.
void fold_padding(const FusionGraph& graph, Node& conv, int rank) {
  const Node* pad = graph.producer(conv.input(0));
  if (pad == nullptr || !pad->is("Pad") || pad->input(3) != kNoValue ||
      AttributeReader(conv).get<std::string>("auto_pad", "").starts_with("SAME")) {
    return;
  }
  AttributeReader attributes(*pad);
  const auto value = pad->input(2) == kNoValue ? attributes.get<double>("value", 0)
                                               : graph.number(pad->input(2), 1);
  if (value != 0 || attributes.get<std::string>("mode", "constant") != "constant") return;
  const Tensor* given = graph.graph().constant(pad->input(1));
  if (given != nullptr && given->dtype() != DType::kInt64) return;
  const std::vector<int64_t> added = given != nullptr ? to_ints(*given) : ints_of(*pad, "pads");
  std::vector<int64_t> pads = ints_of(conv, "pads");
  const int64_t spatial = rank - 2;
  if (pads.empty()) pads.resize(2 * spatial);
  if (std::ssize(added) != int64_t{2} * rank || std::ssize(pads) != 2 * spatial) return;
  for (int64_t i = 0; i < std::ssize(added); ++i) {
    const int64_t axis = i % rank - 2;
    if (added[i] < 0 || added[i] > (axis < 0 ? 0 : 1 << 16)) return;
    if (axis >= 0) pads[i / rank * spatial + axis] += added[i];
  }
  conv.inputs[0] = pad->input(0);
  conv.attributes.erase("auto_pad");
  conv.attributes["pads"] = pads;
}

bool fold_batch_norm(const FusionGraph& graph, const Node& norm, ConvWeights& weights) {
  AttributeReader attributes(norm);
  if (norm.outputs.size() != 1 || attributes.flag("training_mode") ||
      !attributes.flag("spatial", true)) {
    return false;
  }
  std::vector<std::vector<double>> parameters;
  for (int index = 1; index <= 4; ++index) {
    const Tensor* values = graph.floats(norm.input(index));
    if (values == nullptr || values->elements() != weights.outputs()) return false;
    parameters.push_back(to_doubles(*values));
  }
  std::vector<double> factors = parameters[0];
  std::vector<double> shifts = parameters[1];
  const auto epsilon = attributes.get<double>("epsilon", 1e-5F);
  for (int64_t m = 0; m < weights.outputs(); ++m) {
    factors[m] /= std::sqrt(parameters[3][m] + epsilon);
    shifts[m] -= parameters[2][m] * factors[m];
  }
  return weights.fold_affine(factors, shifts);
}

bool fold_arithmetic(const FusionGraph& graph, const Node& node, ValueId y, ConvWeights& weights) {
  auto values = weights.per_channel(graph, other_input(node, y));
  if (!values || (node.input(0) != y && (node.is("Sub") || node.is("Div")))) return false;
  for (double& value : *values) {
    if (node.is("Sub")) value = -value;
    if (node.is("Div")) value = 1 / value;
  }
  return node.is("Mul") || node.is("Div")
             ? weights.fold_affine(*values, std::vector(values->size(), 0.0))
             : weights.fold_affine(std::vector(values->size(), 1.0), *values);
}

bool fold_pointwise(const FusionGraph& graph, const Node& conv, ConvWeights& weights) {
  const auto next = ConvWeights::of(graph, conv);
  return next && all_equal(ints_of(conv, "strides"), 1) && all_equal(ints_of(conv, "pads"), 0) &&
         weights.fold_pointwise(*next);
}

// Folds the only reader of `y` into the weights, and gives it; null if it does not fold.
const Node* fold_reader(const FusionGraph& graph, ValueId y, ConvWeights& weights) {
  if (const Node* norm = graph.only_reader(y, "BatchNormalization")) {
    return fold_batch_norm(graph, *norm, weights) ? norm : nullptr;
  }
  if (const Node* conv = graph.only_reader(y, "Conv")) {
    return fold_pointwise(graph, *conv, weights) ? conv : nullptr;
  }
  for (const char* type : {"Add", "Sub", "Mul", "Div"}) {
    const Node* node = graph.only_reader(y, type);
    if (node != nullptr && fold_arithmetic(graph, *node, y, weights)) return node;
  }
  return nullptr;
}

// Whether a value comes from a global pool through a few small layers, as the gate of a
// squeeze-and-excitation block does.
bool is_pooled(const FusionGraph& graph, ValueId value) {
  for (int depth = 0; depth < 8; ++depth) {
    const Node* node = graph.producer(value);
    if (node == nullptr) return false;
    if (node->is("GlobalAveragePool") || node->is("ReduceMean")) return depth > 0;
    if (node->is("Mul")) return false;
    value = node->input(0);
  }
  return false;
}

void set_fused_input(Node& conv, FusedConvInput index, ValueId value) {
  if (conv.domain.empty()) {
    conv.replaced_type = std::exchange(conv.type, "Fused" + conv.type);
    conv.domain = kEngineDomain;
    conv.inputs.resize(kConvInputCount, kNoValue);
  }
  conv.inputs[index] = value;
}

void fuse_gate(const FusionGraph& graph, Node& conv) {
  const Node* product = graph.producer(conv.input(0));
  if (product == nullptr || !product->is("Mul") || graph.readers(conv.input(0)).size() != 1) return;
  for (const int side : {1, 0}) {
    if (!is_pooled(graph, product->input(side))) continue;
    set_fused_input(conv, kConvInput, product->input(1 - side));
    set_fused_input(conv, kConvGate, product->input(side));
    return;
  }
}

void fuse_convolution(FusionGraph& graph, Node& conv, ConvWeights weights) {
  if (!weights.is_transposed()) fold_padding(graph, conv, weights.rank());
  while (const Node* folded = fold_reader(graph, conv.output(0), weights))
    graph.absorb(conv, folded);
  weights.store(graph.graph(), conv);

  if (weights.mixes_channels_only()) fuse_gate(graph, conv);
  const Node* add = graph.only_reader(conv.output(0), "Add");
  if (add != nullptr && !weights.is_transposed() && other_input(*add, conv.output(0)) != kNoValue) {
    set_fused_input(conv, kConvResidual, other_input(*add, conv.output(0)));
    graph.absorb(conv, add);
  }
  const auto matched = match_activation(graph, conv.output(0), weights);
  if (!matched) return;
  ValueId slopes = kNoValue;
  if (!matched->slopes.empty()) {
    const Tensor values = Tensor::borrow({weights.outputs()}, matched->slopes.data());
    slopes = graph.graph().add_constant(convert(values, DType::kFloat32), "slopes");
  }
  set_fused_input(conv, kConvSlopes, slopes);
  conv.attributes["activation"] = int64_t{matched->activation.kind};
  conv.attributes["a"] = double{matched->activation.a};
  conv.attributes["b"] = double{matched->activation.b};
  graph.absorb(conv, matched->nodes);
}

void fuse_product(FusionGraph& graph, Node& product) {
  const Node* add = graph.only_reader(product.output(0), "Add");
  if (add == nullptr) return;
  const ValueId bias = other_input(*add, product.output(0));
  if (graph.floats(bias) == nullptr) return;
  product.replaced_type = std::exchange(product.type, "MatMulAdd");
  product.domain = kEngineDomain;
  product.inputs.push_back(bias);
  graph.absorb(product, add);
}

}  // namespace

void fuse_linear(Graph& graph) {
  fold_filter_banks(graph);
  FusionGraph fusion(graph);
  for (Node& node : graph.nodes) {
    if (fusion.is_absorbed(node)) continue;
    if (node.is("MatMul")) {
      fuse_product(fusion, node);
    } else if (auto weights = ConvWeights::of(fusion, node)) {
      fuse_convolution(fusion, node, *std::move(weights));
    }
  }
  fusion.finish();
}

}  // namespace recurra
