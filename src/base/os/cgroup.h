#pragma once

#include <string>

namespace recurra {

// The tightest bounds that this process's control groups and their ancestors set, in either
// version of cgroups. Infinite if there are none. `root` stands in front of every path.

double cgroup_cores(const std::string& root = {});
double cgroup_memory_bytes(const std::string& root = {});

}  // namespace recurra
