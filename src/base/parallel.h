#pragma once

#include <cstdint>

#include "base/function_ref.h"

namespace recurra {

/// The cores that this process may use, by its affinity mask and its cgroup quota.
int available_cores();

/// How many of `threads` a job of this many multiply-adds can keep busy. Small work gets 1.
int useful_threads(int threads, double multiply_adds);

/// Runs task(0) to task(count - 1) on the process's pool, up to `count` at once, and returns when
/// all have ended. Task i prefers thread i, so that its data stays in that core's cache, but the
/// caller takes whatever no worker has started: tasks must not wait for each other. Each caller has
/// workers of its own, until the pool holds twice the cores. A call from inside one of several
/// tasks stays on that thread. An exception from a task is thrown again here.
void parallel_run(int count, FunctionRef<void(int)> task);

inline constexpr int kMostTeams = 128;
inline constexpr int kLargestTeam = 64;

/// As parallel_run, but each task has `team_size` threads for its own calls of that. With several
/// teams of several threads, those past these limits go unused.
void parallel_teams(int count, int team_size, FunctionRef<void(int)> task);

/// Ends the pool's threads, unless they are at work. The next parallel_run starts new ones. This
/// happens by itself when the library that holds the engine is unloaded.
void dismiss_workers() noexcept;

/// Splits [0, size) into up to `threads` ranges that start on multiples of `grain`, and runs
/// body(begin, end) on each.
void parallel_ranges(int threads, std::int64_t size, std::int64_t grain,
                     FunctionRef<void(std::int64_t, std::int64_t)> body);

}  // namespace recurra
