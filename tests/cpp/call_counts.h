#pragma once

#include <cstdint>

namespace recurra {

/// What this thread has asked of the C library so far.
struct CallCounts {
  /// Calls of malloc and its kin, which `new` goes through too.
  std::int64_t allocations = 0;
  /// Calls of pthread_mutex_lock. Sanitizers claim that function, so under them it stays 0.
  std::int64_t locks = 0;

  bool operator==(const CallCounts&) const = default;
};

CallCounts call_counts();

}  // namespace recurra
