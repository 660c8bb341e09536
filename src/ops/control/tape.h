#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "ir/graph.h"

namespace recurra {

/// One tensor per trip of a loop, end to end. It keeps its memory when it is cleared.
class Tape {
 public:
  explicit Tape(int64_t max_bytes) : max_bytes_(max_bytes) {}

  void clear();
  /// The memory of one more tensor. The earlier ones may move.
  void* append(const TensorType& type);
  Tensor at(int64_t trip) const;
  /// Whether all have one type, and so make a dense tensor with one more axis.
  bool is_uniform() const { return stretches_.size() <= 1; }

 private:
  /// Consecutive tensors of one type.
  struct Stretch {
    TensorType type;
    int64_t tensor_bytes;
    int64_t first_trip;
    int64_t offset_bytes;
  };

  int64_t max_bytes_;
  std::vector<Stretch> stretches_;
  std::shared_ptr<void> memory_;
  int64_t capacity_bytes_ = -1;
  int64_t used_bytes_ = 0;
  int64_t trips_ = 0;
};

}  // namespace recurra
