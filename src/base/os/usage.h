#pragma once

#include <cstdint>

namespace recurra {

/// The machine's memory, or the cgroup's limit if that is less. The largest number where the system
/// does not say.
std::int64_t usable_memory_bytes();
/// The memory that the process occupies, without pages that files hold. 0 where the system does
/// not say.
std::int64_t resident_memory_bytes();

/// A clock that runs only while this thread does, where the system has one.
double thread_seconds();

}  // namespace recurra
