#pragma once

#include <memory>
#include <set>
#include <span>
#include <string>

#include "stream/pieces.h"

namespace recurra {

/// What a stream has after `plan_blocks`.
struct BlockPlans {
  /// Null if each length has a plan of its own.
  std::unique_ptr<Pieces> pieces;
  /// Why a step may allocate, lock or plan all the same.
  std::set<std::string> gaps;
};

/// Plans for every block up to `largest`, which are conformed feeds that the state has taken.
/// `expect` is told each type that an output of the stream may have.
BlockPlans plan_blocks(StreamState& state, const StreamPorts& ports,
                       std::span<const Tensor> largest,
                       FunctionRef<void(int index, const TensorType& type)> expect);

}  // namespace recurra
