#include "training/shards.h"

#include <algorithm>
#include <vector>

#include "base/dtype.h"

namespace recurra {
namespace {

void fill(const Tensor& tensor, double number) {
  dispatch_float(tensor.dtype(), [&]<class T>() {
    std::fill_n(tensor.data<T>(), tensor.elements(), static_cast<T>(number));
  });
}

}  // namespace

bool is_empty_shard(const Feeds& feeds, const Target& target) {
  const auto is_empty = [](const OutputTarget& own) {
    return !own.values.defined() || own.values.elements() == 0;
  };
  return is_empty(target) &&
         std::ranges::all_of(target.outputs,
                             [&](const auto& own) { return is_empty(own.second); }) &&
         std::ranges::any_of(feeds, [](const auto& feed) { return feed.second.elements() == 0; });
}

void broadcast_from_first(const ProcessGroup& group, std::span<const Tensor> tensors) {
  // Adding -0 changes no number, not even its sign.
  for (const Tensor& tensor : tensors) {
    if (group.rank != 0) fill(tensor, -0.0);
  }
  group.sum(tensors);
}

LossValue sum_shards(const ProcessGroup& group, const Shard& shard) {
  const double own[] = {shard.loss.loss, shard.loss.terms};
  std::vector<Tensor> parts = {Tensor::borrow({2}, own).clone()};
  for (const Tensor& statistic : shard.statistics) {
    // A shard without terms may hold anything, and 0 times NaN is NaN.
    if (shard.loss.terms == 0) fill(statistic, 0);
    scale(statistic, shard.loss.terms);
  }
  parts.insert(parts.end(), shard.statistics.begin(), shard.statistics.end());
  parts.insert(parts.end(), shard.gradients.begin(), shard.gradients.end());
  group.sum(parts);
  const LossValue total = {parts[0].data<double>()[0], parts[0].data<double>()[1]};
  for (const Tensor& statistic : shard.statistics) {
    scale(statistic, total.terms == 0 ? 0 : 1 / total.terms);
  }
  return total;
}

void scale(const Tensor& tensor, double factor) {
  if (factor == 1) return;
  dispatch_float(tensor.dtype(), [&]<class T>() {
    for (T& x : std::span(tensor.data<T>(), tensor.elements())) x = static_cast<T>(x * factor);
  });
}

}  // namespace recurra
