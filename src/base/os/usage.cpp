#include "base/os/usage.h"

#include <algorithm>
#include <chrono>
#include <ctime>
#include <fstream>
#include <limits>

#include "base/locks.h"
#include "base/os/cgroup.h"

#ifdef __linux__
#include <unistd.h>
#endif

namespace recurra {

std::int64_t usable_memory_bytes() {
#ifdef __linux__
  const double bytes = once([] {
    const auto pages = static_cast<double>(sysconf(_SC_PHYS_PAGES));
    return std::min(cgroup_memory_bytes(), pages * static_cast<double>(sysconf(_SC_PAGESIZE)));
  });
  if (bytes > 0) return static_cast<std::int64_t>(bytes);
#endif
  return std::numeric_limits<std::int64_t>::max();
}

std::int64_t resident_memory_bytes() {
#ifdef __linux__
  std::int64_t mapped = 0, resident = 0, of_files = 0;
  std::ifstream("/proc/self/statm") >> mapped >> resident >> of_files;
  return (resident - of_files) * sysconf(_SC_PAGESIZE);
#else
  return 0;
#endif
}

double thread_seconds() {
#ifdef __linux__
  if (timespec time{}; clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time) == 0) {
    return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) * 1e-9;
  }
#endif
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

}  // namespace recurra
