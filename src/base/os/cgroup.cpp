#include "base/os/cgroup.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <fstream>
#include <optional>
#include <sstream>
#include <vector>

namespace recurra {
namespace {

bool lists(const std::string& names, const std::string& name) {
  return ("," + names + ",").find("," + name + ",") != std::string::npos;
}

// A path in mountinfo has its spaces and backslashes as \040 and \134.
std::string unescaped(std::string path) {
  for (std::size_t at = 0; (at = path.find('\\', at)) != std::string::npos; ++at) {
    const auto code = std::strtol(path.substr(at + 1, 3).c_str(), nullptr, 8);
    path.replace(at, 4, 1, static_cast<char>(code));
  }
  return path;
}

// This process's group in the hierarchy of a controller of version 1, or in version 2's for "".
std::optional<std::string> own_group(const std::string& root, const std::string& controller) {
  std::ifstream memberships(root + "/proc/self/cgroup");
  for (std::string line; std::getline(memberships, line);) {  // id:controllers:path
    const std::size_t first = line.find(':');
    const std::size_t second = line.find(':', first + 1);
    if (second != std::string::npos &&
        lists(line.substr(first + 1, second - first - 1), controller)) {
      return line.substr(second + 1);
    }
  }
  return std::nullopt;
}

// The folders of that group and its ancestors. Only the table of mounts says where they are: a
// folder's name need not be its controllers', and a container sees only a part of the hierarchy.
std::vector<std::string> group_folders(const std::string& root, const std::string& controller) {
  std::vector<std::string> folders;
  const std::optional<std::string> group = own_group(root, controller);
  std::ifstream mounts(root + "/proc/self/mountinfo");
  for (std::string line; group && std::getline(mounts, line);) {
    const std::size_t dash = line.find(" - cgroup");
    if (dash == std::string::npos) continue;
    std::string other, top, place, type, options;
    std::istringstream(line) >> other >> other >> other >> top >> place;
    std::istringstream(line.substr(dash)) >> other >> type >> other >> options;
    if (controller.empty() ? type != "cgroup2" : !lists(options, controller)) continue;
    top = top == "/" ? "" : unescaped(top);
    const bool is_inside = (*group + "/").starts_with(top + "/");
    for (std::string path = is_inside ? group->substr(top.size()) : "";;
         path.resize(path.rfind('/'))) {
      folders.push_back(root + unescaped(place).append(path));
      if (path.find('/') == std::string::npos) break;
    }
  }
  return folders;
}

// Infinite for "max", -1 and a file that is not there.
double read_bound(std::istream&& file) {
  double bound = 0;
  return file >> bound && bound > 0 ? bound : HUGE_VAL;
}

}  // namespace

double cgroup_cores(const std::string& root) {
  double cores = HUGE_VAL;
  const auto tighten = [&](double quota, double period) {
    if (quota > 0 && period > 0) cores = std::min(cores, std::ceil(quota / period));
  };
  for (const std::string& folder : group_folders(root, "")) {
    double quota = 0, period = 0;
    std::ifstream(folder + "/cpu.max") >> quota >> period;
    tighten(quota, period);
  }
  for (const std::string& folder : group_folders(root, "cpu")) {
    double quota = 0, period = 0;
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
    tighten(quota, period);
  }
  return cores;
}

double cgroup_memory_bytes(const std::string& root) {
  double bytes = HUGE_VAL;
  for (const std::string& folder : group_folders(root, ""))
    bytes = std::min(bytes, read_bound(std::ifstream(folder + "/memory.max")));
  for (const std::string& folder : group_folders(root, "memory"))
    bytes = std::min(bytes, read_bound(std::ifstream(folder + "/memory.limit_in_bytes")));
  return bytes;
}

}  // namespace recurra
