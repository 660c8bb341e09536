#pragma once

// What the processes of a group exchange, each of which trains on a shard of every batch.

#include <span>

#include "recurra/trainer.h"

namespace recurra {

/// What one process found for its share of a batch.
struct Shard {
  /// Summed over its terms.
  LossValue loss;
  /// The next running statistics of batch norms.
  std::span<const Tensor> statistics = {};
  std::span<const Tensor> gradients = {};
};

/// A process's share of a batch may have no rows, which not every model can run.
bool is_empty_shard(const Feeds& feeds, const Target& target);

/// Gives every process the elements that the first has in these float tensors.
void broadcast_from_first(const ProcessGroup& group, std::span<const Tensor> tensors);

/// Replaces the gradients by their sums over the group, and the statistics by their means, weighted
/// by each shard's terms. Gives the sums of the losses and of the terms. If there are no terms, the
/// statistics mean nothing.
LossValue sum_shards(const ProcessGroup& group, const Shard& shard);

/// Multiplies a float32 or float64 tensor in place.
void scale(const Tensor& tensor, double factor);

}  // namespace recurra
