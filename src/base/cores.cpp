#include <sched.h>

#include <algorithm>
#include <thread>

#include "base/locks.h"
#include "base/os/cgroup.h"
#include "base/parallel.h"

namespace recurra {

int available_cores() {
  double cores = std::thread::hardware_concurrency();
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) cores = CPU_COUNT(&allowed);
#endif
  const double quota = once([] { return cgroup_cores(); });
  return static_cast<int>(std::max(1.0, std::min(cores, quota)));
}

}  // namespace recurra
