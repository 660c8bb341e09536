#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "recurra/tensor.h"

namespace recurra {

/// The time that one step of a plan took in one call. For a step inside a loop, that is the sum
/// over the trips; the loop has a step of its own, with the time that it took beside those.
struct StepTime {
  std::string op_type;
  std::string node_name;
  /// A copy that the planner made for the node, rather than the node's own work.
  bool is_copy = false;
  Shape output_shape;
  double seconds = 0;
};

/// Where one call spent its time and memory.
struct Profile {
  /// In the order in which they first ran.
  std::vector<StepTime> steps;
  /// The call's working memory, without inputs, outputs and weights.
  std::int64_t arena_bytes = 0;
};

}  // namespace recurra
