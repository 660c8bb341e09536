#include "training/metrics.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <vector>

#include "base/dtype.h"

namespace recurra {
namespace {

/// As for the losses, axes of size 1 do not count.
bool is_like(const Shape& shape, const Shape& wanted) {
  std::vector<int64_t> first(shape.begin(), shape.end());
  std::vector<int64_t> second(wanted.begin(), wanted.end());
  std::erase(first, 1);
  std::erase(second, 1);
  return first == second;
}

[[noreturn]] void refuse_shapes(const char* metric, const MetricInputs& inputs) {
  fail("the metric ", metric, " cannot hold an output of shape ", inputs.output.shape(),
       " against a target of shape ", inputs.target.shape(), ". Give the metric as a function.");
}

/// `score` gives a term's figure, or nothing for one that does not count.
template <class Score>
MetricSum sum_terms(int64_t terms, const Tensor& mask, const Score& score) {
  const std::vector<double> weights = mask.defined() ? to_doubles(mask) : std::vector{1.0};
  MetricSum sum;
  if (terms == 0) return sum;
  if (weights.empty() || terms % std::ssize(weights) != 0) {
    fail("the mask has shape ", mask.shape(), ", but the metric has ", terms,
         " terms. Give the metric as a function.");
  }
  const int64_t run = terms / std::ssize(weights);
  for (int64_t term = 0; term < terms; ++term) {
    const double weight = weights[term / run];
    if (const std::optional<double> figure = weight == 0 ? std::nullopt : score(term)) {
      sum.total += weight * *figure;
      sum.weight += weight;
    }
  }
  return sum;
}

template <class Score>
MetricSum sum_elements(const char* metric, const MetricInputs& inputs, const Score& score) {
  if (!is_like(inputs.target.shape(), inputs.output.shape())) refuse_shapes(metric, inputs);
  const std::vector<double> output = to_doubles(inputs.output);
  const std::vector<double> target = to_doubles(inputs.target);
  return sum_terms(std::ssize(output), inputs.mask, [&](int64_t term) {
    return std::optional<double>(score(output[term], target[term]));
  });
}

/// The first of the largest; -1 if any is NaN.
template <class T>
int64_t best_class(const T* scores, int64_t classes) {
  if (std::any_of(scores, scores + classes, [](T score) { return std::isnan(score); })) return -1;
  return std::max_element(scores, scores + classes) - scores;
}

}  // namespace

MetricSum absolute_error(const MetricInputs& inputs) {
  return sum_elements("mae", inputs, [](double y, double wanted) { return std::abs(y - wanted); });
}

MetricSum binary_accuracy(const MetricInputs& inputs, double threshold) {
  return sum_elements("accuracy", inputs, [&](double y, double wanted) {
    return !std::isnan(y) && (y > threshold) == (wanted > 0.5);
  });
}

MetricSum class_accuracy(const MetricInputs& inputs, std::int64_t ignore_index) {
  const Shape& shape = inputs.output.shape();
  if (shape.rank() == 0 || shape.back() < 2) refuse_shapes("accuracy", inputs);
  const int64_t classes = shape.back();
  Shape rows = shape;
  rows[rows.rank() - 1] = 1;
  const bool has_numbers = is_like(inputs.target.shape(), rows);
  if (!has_numbers && !is_like(inputs.target.shape(), shape)) refuse_shapes("accuracy", inputs);
  const std::vector<double> target = to_doubles(inputs.target);
  MetricSum sum;
  dispatch_float(inputs.output.dtype(), [&]<class T>() {
    sum = sum_terms(rows.elements(), inputs.mask, [&](int64_t row) -> std::optional<double> {
      const double wanted = has_numbers
                                ? target[row]
                                : static_cast<double>(best_class(&target[row * classes], classes));
      if (has_numbers && wanted == static_cast<double>(ignore_index)) return std::nullopt;
      const int64_t found = best_class(inputs.output.data<T>() + row * classes, classes);
      return found >= 0 && static_cast<double>(found) == wanted;
    });
  });
  return sum;
}

}  // namespace recurra
