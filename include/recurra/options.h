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
  /// All that the model holds at once: weights, working memory, and the outputs of calls in
  /// progress. 0 means what the process may use (the machine's memory and the cgroup's limit).
  std::int64_t max_memory_bytes = 0;
  /// The processor time that loading spends on the model once it is read, as in computing what
  /// follows from constants. 0 means 2 s, and 4 s more for each megabyte of the model.
  double max_load_seconds = 0;
  /// The time that one call or step may take. 0 means any.
  double max_call_seconds = 0;
};

/// Settings shared by Session and Trainer.
struct Options {
  /// 0 means the cores that this process may use (affinity and cgroup quota).
  int threads = 0;
  Precision precision = Precision::kFp32;
  Limits limits;
};

}  // namespace recurra
