#pragma once

#include <memory>
#include <set>
#include <span>
#include <string>

#include "stream/pieces.h"

namespace recurra {

/// The most that the plans of one call of Stream::prepare may take.
inline constexpr int64_t kMostPlanBytes = 256 << 20;

/// Is told a type that one of a stream's outputs may have.
using OutputTypes = FunctionRef<void(int index, const TensorType& type)>;

/// What a stream has after `plan_blocks`.
struct BlockPlans {
  /// Null if each length has a plan of its own.
  std::unique_ptr<Pieces> pieces;
  /// Why a step may allocate, lock or plan all the same.
  std::set<std::string> gaps;
};

/// Plans for every block up to `largest`, which are conformed feeds that the state has taken.
BlockPlans plan_blocks(StreamState& state, const StreamPorts& ports,
                       std::span<const Tensor> largest, OutputTypes expect);

}  // namespace recurra
