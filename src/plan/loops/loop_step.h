#pragma once

#include <array>
#include <memory>
#include <vector>

#include "plan/plan.h"

namespace recurra {

/// What moves a window.
enum class Clock : std::uint8_t {
  kNever,
  kTrip,         ///< the position in the sequence
  kTripInChunk,  ///< the same, from the chunk's start
  kChunk,
  kEvenOdd,  ///< 0 on the first trip made, then 1, 0, ...
  kOddEven,
};

/// A region of a routine: memory of one of the loop step's operands.
struct Window {
  /// Among the step's reads, or ~index among its writes.
  int operand = 0;
  int64_t offset_bytes = 0;
  Clock clock = Clock::kNever;
  int64_t tick_bytes = 0;
  /// From one row of the batch to the next, or for memory that each thread has, between threads.
  int64_t row_bytes = 0;
  int64_t worker_bytes = 0;
};

/// A plan that a loop runs again and again, on windows that move.
struct Routine {
  static constexpr int32_t kArenaRegion = 1;
  static constexpr int32_t kFirstWindowRegion = 2;

  /// Null if there is nothing to do.
  std::shared_ptr<const Plan> plan;
  std::vector<Window> windows;
};

/// A counted loop, in chunks of trips. For each chunk, `before` runs once. Then for each group of
/// the batch's rows `restore` runs once, `replay` for each trip in ascending order, and `core` for
/// each trip. Then `after` runs once.
struct LoopSchedule {
  /// For a chunk or a group of the full size, and for a shorter last one.
  using Pair = std::array<Routine, 2>;

  int64_t steps = 0;
  int64_t chunk = 1;
  bool backwards = false;
  int64_t rows = 1;
  int64_t group = 1;
  int workers = 1;
  Pair before;
  Pair restore;
  Pair replay;
  Pair core;
  Pair after;
  /// The step's last write holds an arena of this size for each worker.
  int64_t arena_bytes = 0;
  int arena_operand = 0;
  /// The most trips that a call may make; nothing is counted if it is negative.
  int64_t most_trips = -1;
};

StepFunction make_loop_step(LoopSchedule schedule);

}  // namespace recurra
