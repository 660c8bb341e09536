#pragma once

#include <cstdint>

namespace recurra {

/// Loops that do nothing but multiply, or nothing but read: the ceilings for all other kernels.
struct RooflineKernels {
  /// Runs chains of multiply-adds in registers, and gives how many it did. The result goes to
  /// `sink`, so that none is optimised away.
  std::int64_t (*multiply_add)(std::int64_t rounds, float* sink);
  /// Reads `floats` numbers, a multiple of kReadGrain, `passes` times. Passes go up and down in
  /// turn, which gets the most out of a cache that is too small.
  void (*read)(const float* data, std::int64_t floats, std::int64_t passes, float* sink);

  static constexpr std::int64_t kReadGrain = 256;
};

}  // namespace recurra
