#pragma once

#include <cstdint>
#include <vector>

#include "base/dtype.h"

namespace recurra {

/// Each replica's own copy of the carried weights, such as running means. The caller's memory is
/// that of the first replica, and holds another's only during its turn.
class ReplicaState {
 public:
  ReplicaState(std::vector<Tensor> carried, std::int64_t replicas);

  /// Gives all replicas the tensors that the caller has written since the last step.
  void begin_step();
  void turn_to(std::int64_t replica);

 private:
  std::vector<Tensor> carried_;
  /// By replica, then by tensor. Empty if there is one replica.
  std::vector<std::vector<Tensor>> copies_;
  std::int64_t current_ = 0;
};

}  // namespace recurra
