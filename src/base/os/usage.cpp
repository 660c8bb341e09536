#include "base/os/usage.h"

#include <algorithm>
#include <chrono>
#include <ctime>
#include <fstream>
#include <limits>

#include "base/locks.h"
#include "base/os/cgroup.h"

#ifdef _WIN32
#include <windows.h>
#else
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
#elif defined(__APPLE__)
  if (const long pages = sysconf(_SC_PHYS_PAGES); pages > 0) return pages * sysconf(_SC_PAGESIZE);
#elif defined(_WIN32)
  MEMORYSTATUSEX status = {.dwLength = sizeof status};
  if (GlobalMemoryStatusEx(&status) != 0) return static_cast<std::int64_t>(status.ullTotalPhys);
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
#if defined(_WIN32)
  if (FILETIME other, user; GetThreadTimes(GetCurrentThread(), &other, &other, &other, &user)) {
    return (user.dwHighDateTime * 0x1p32 + user.dwLowDateTime) * 1e-7;
  }
#elif !defined(__wasm__)
  if (timespec time{}; clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time) == 0) {
    return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) * 1e-9;
  }
#endif
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

}  // namespace recurra
