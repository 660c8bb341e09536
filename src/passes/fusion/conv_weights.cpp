#include "passes/fusion/conv_weights.h"

#include <algorithm>
#include <cmath>

#include "ops/attribute_reader.h"

namespace recurra {

std::optional<ConvWeights> ConvWeights::of(const FusionGraph& graph, const Node& node) {
  if (!node.is("Conv") && !node.is("ConvTranspose")) return {};
  const Tensor* w = graph.floats(node.input(1));
  if (w == nullptr || w->shape().rank() < 3 || w->elements() == 0) return {};
  ConvWeights weights;
  weights.w_ = *w;
  weights.groups_ = AttributeReader(node).get<int64_t>("group", 1);
  weights.transposed_ = node.is("ConvTranspose");
  if (w->shape()[0] % weights.groups_ != 0) return {};
  const int64_t outputs = weights.transposed_ ? w->shape()[1] * weights.groups_ : w->shape()[0];
  weights.bias_.resize(outputs);
  if (node.input(2) != kNoValue) {
    const Tensor* bias = graph.floats(node.input(2));
    if (bias == nullptr || bias->shape() != Shape{outputs}) return {};
    weights.bias_ = to_doubles(*bias);
  }
  return weights;
}

bool ConvWeights::mixes_channels_only() const {
  return !transposed_ && groups_ == 1 && w_.elements() == w_.shape()[0] * w_.shape()[1];
}

std::optional<std::vector<double>> ConvWeights::per_channel(const FusionGraph& graph,
                                                            ValueId value) const {
  if (const auto number = graph.number(value, rank())) return std::vector(outputs(), *number);
  const Tensor* tensor = graph.floats(value);
  if (tensor == nullptr || tensor->elements() != outputs()) return {};
  const int axis = 1 + tensor->shape().rank() - rank();
  if (axis < 0 || axis > 1 || tensor->shape()[axis] != outputs()) return {};
  return to_doubles(*tensor);
}

bool ConvWeights::fold_affine(const std::vector<double>& factors,
                              const std::vector<double>& shifts) {
  const auto is_finite = [](double x) { return std::isfinite(static_cast<float>(x)); };
  if (!std::ranges::all_of(factors, is_finite) || !std::ranges::all_of(shifts, is_finite)) {
    return false;
  }
  w_ = w_.clone();
  const Shape& shape = w_.shape();
  const int64_t taps = w_.elements() / shape[0] / shape[1];
  auto* weight = w_.data<float>();
  for (int64_t i = 0; i < shape[0]; ++i) {
    const int64_t group = i / (shape[0] / groups_);
    for (int64_t j = 0; j < shape[1]; ++j) {
      const double factor = factors[transposed_ ? group * shape[1] + j : i];
      for (int64_t tap = 0; tap < taps; ++tap, ++weight) {
        *weight = static_cast<float>(*weight * factor);
      }
    }
  }
  for (int64_t m = 0; m < outputs(); ++m) bias_[m] = bias_[m] * factors[m] + shifts[m];
  changed_ = true;
  return true;
}

bool ConvWeights::fold_pointwise(const ConvWeights& next) {
  // Bounds the time that loading spends here, in multiply-adds.
  constexpr int64_t kMostWork = int64_t{1} << 24;
  if (transposed_ || !next.mixes_channels_only() || next.rank() != rank() ||
      next.w_.shape()[1] != outputs() || w_.elements() > kMostWork / next.outputs()) {
    return false;
  }
  Shape shape = w_.shape();
  shape[0] = next.outputs();
  shape[1] *= groups_;
  if (shape.elements() >= w_.elements() + next.w_.elements()) return false;

  const int64_t depth = w_.elements() / outputs();
  const auto* first = w_.data<float>();
  const auto* second = next.w_.data<float>();
  std::vector<double> sums(shape.elements());
  std::vector<double> bias = next.bias_;
  for (int64_t row = 0; row < next.outputs(); ++row) {
    for (int64_t m = 0; m < outputs(); ++m) {
      const double factor = second[row * outputs() + m];
      double* sum = &sums[(row * groups_ + m / (outputs() / groups_)) * depth];
      for (int64_t k = 0; k < depth; ++k) sum[k] += factor * first[m * depth + k];
      bias[row] += factor * bias_[m];
    }
  }
  w_ = convert(Tensor::borrow(shape, sums.data()), DType::kFloat32);
  bias_ = std::move(bias);
  groups_ = 1;
  changed_ = true;
  return true;
}

void ConvWeights::store(Graph& graph, Node& node) const {
  if (!changed_) return;
  const Tensor bias = convert(Tensor::borrow({outputs()}, bias_.data()), DType::kFloat32);
  const std::string name = graph.values[node.input(1)].name;
  node.inputs = {node.input(0), graph.add_constant(w_, name + ":folded"),
                 graph.add_constant(bias, name + ":bias")};
  node.attributes["group"] = groups_;
}

}  // namespace recurra
