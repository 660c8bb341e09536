#include <sched.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <fstream>
#include <string>
#include <thread>

#include "base/locks.h"
#include "base/parallel.h"

namespace recurra {
namespace {

// The cores that a cgroup's quota is worth; infinite if it sets none.
double quota_cores(const std::string& folder, bool unified) {
  std::string quota;
  double period = 0;
  if (unified) {
    std::ifstream(folder + "/cpu.max") >> quota >> period;
  } else {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  const double allowed = std::strtod(quota.c_str(), nullptr);
  return allowed > 0 && period > 0 ? std::ceil(allowed / period) : HUGE_VAL;
}

// The tightest quota on this process's cgroups and their ancestors.
double cgroup_cores() {
  double cores = HUGE_VAL;
  std::ifstream memberships("/proc/self/cgroup");
  for (std::string line; std::getline(memberships, line);) {  // id:controllers:path
    const std::size_t first = line.find(':');
    const std::size_t second = line.find(':', first + 1);
    if (second == std::string::npos) continue;
    const std::string controllers = line.substr(first + 1, second - first - 1);
    if (!controllers.empty() && ("," + controllers + ",").find(",cpu,") == std::string::npos)
      continue;
    const std::string root = "/sys/fs/cgroup/" + controllers;
    for (std::string path = line.substr(second + 1);; path.resize(path.rfind('/'))) {
      cores = std::min(cores, quota_cores(root + path, controllers.empty()));
      if (path.find('/') == std::string::npos) break;
    }
  }
  return cores;
}

}  // namespace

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
