#include "base/os/cores.h"

#include <algorithm>
#include <bit>
#include <thread>

#include "base/locks.h"
#include "base/os/cgroup.h"
#include "base/parallel.h"

#if defined(__linux__)
#include <sched.h>
#include <sys/auxv.h>
#elif defined(_WIN32)
#include <windows.h>
#endif

namespace recurra {

int available_cores() {
  double cores = std::thread::hardware_concurrency();
#if defined(__linux__)
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) cores = CPU_COUNT(&allowed);
  cores = std::min(cores, once([] { return cgroup_cores(); }));
#elif defined(_WIN32)
  DWORD_PTR allowed = 0, all = 0;
  // The mask is 0 for a process that spans several groups of 64 cores.
  if (GetProcessAffinityMask(GetCurrentProcess(), &allowed, &all) != 0 && allowed != 0) {
    cores = std::popcount(allowed);
  }
#endif
  return static_cast<int>(std::max(1.0, cores));
}

bool cores_have_sdot() {
#if defined(__aarch64__) && defined(__linux__)
  return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#elif defined(__aarch64__) && defined(__APPLE__)
  return true;  // every Mac with Apple silicon
#else
  return false;
#endif
}

}  // namespace recurra
