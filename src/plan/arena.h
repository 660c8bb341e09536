#pragma once

#include <cstdint>
#include <span>

namespace recurra {

/// Memory that is needed from one step to another, both included.
struct Lifetime {
  std::int64_t bytes = 0;
  int first_step = 0;
  int last_step = 0;
  /// Set by `assign_offsets`.
  std::int64_t offset_bytes = 0;
};

/// Gives lifetimes that overlap in time separate, cache-line-aligned ranges of one arena, by best
/// fit with free neighbours merged. Returns the arena's size.
std::int64_t assign_offsets(std::span<Lifetime> lifetimes, int step_count);

}  // namespace recurra
