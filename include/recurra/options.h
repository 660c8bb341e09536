#pragma once

#include <cstdint>

namespace recurra {

/// How weights are stored and multiplied. State and activations stay float32.
enum class Precision : std::uint8_t { kFp32, kBf16, kInt8 };

/// Bounds on what a model may ask for, so that a hostile file is refused quickly.
struct Limits {
  /// How deep subgraphs and function calls may nest.
  int max_nesting = 64;
  /// The size of any one tensor.
  std::int64_t max_tensor_bytes = std::int64_t{4} << 30;
  /// The iterations of Loop and Scan nodes in one call.
  std::int64_t max_loop_trips = 10'000'000;
};

/// Settings shared by Session and Trainer.
struct Options {
  /// 0 means the cores that this process may use (affinity and cgroup quota).
  int threads = 0;
  Precision precision = Precision::kFp32;
  Limits limits;
};

}  // namespace recurra
