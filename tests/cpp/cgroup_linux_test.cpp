// The bounds of control groups, read from copies of the files that Linux systems have.

#include <gtest/gtest.h>
#include <unistd.h>

#include <cmath>
#include <filesystem>
#include <fstream>
#include <string>

#include "base/os/cgroup.h"

namespace recurra {
namespace {

class Cgroups : public testing::Test {
 protected:
  void TearDown() override { std::filesystem::remove_all(root_); }

  void write(const std::string& path, const std::string& text) const {
    std::filesystem::create_directories(std::filesystem::path(root_ + path).parent_path());
    std::ofstream(root_ + path) << text << '\n';
  }
  void write_quota(const std::string& folder, const std::string& quota) const {
    write(folder + "/cpu.cfs_quota_us", quota);
    write(folder + "/cpu.cfs_period_us", "100000");
  }

  std::string root_ = testing::TempDir() + "cgroups" + std::to_string(getpid());
};

TEST_F(Cgroups, NoneMeansNoBound) {
  EXPECT_EQ(cgroup_cores(root_), HUGE_VAL);
  EXPECT_EQ(cgroup_memory_bytes(root_), HUGE_VAL);
}

TEST_F(Cgroups, AFolderNeedNotBeNamedAsItsControllers) {
  write("/proc/self/cgroup", "5:cpuset:/other\n4:cpuacct,cpu:/jobs/a\n0::/");
  write("/proc/self/mountinfo",
        "30 25 0:26 / /sys/fs/cgroup/cpuset rw shared:9 - cgroup cgroup rw,cpuset\n"
        "31 25 0:27 / /sys/fs/cgroup/cpu,cpuacct rw shared:10 - cgroup cgroup rw,cpuacct,cpu");
  write_quota("/sys/fs/cgroup/cpuset/jobs/a", "100000");
  write_quota("/sys/fs/cgroup/cpu,cpuacct/jobs/a", "-1");
  write_quota("/sys/fs/cgroup/cpu,cpuacct/jobs", "250000");
  EXPECT_EQ(cgroup_cores(root_), 3);
}

TEST_F(Cgroups, AContainerSeesItsOwnGroupAtTheTop) {
  write("/proc/self/cgroup", "4:cpu,cpuacct:/pods/a\\x2db/inner\n3:memory:/pods/a\\x2db");
  write("/proc/self/mountinfo",
        "31 25 0:27 /pods/a\\134x2db /my\\040groups/cpu ro - cgroup cgroup rw,cpu,cpuacct\n"
        "32 25 0:28 /pods/a\\134x2db /my\\040groups/memory ro - cgroup cgroup rw,memory");
  write_quota("/my groups/cpu", "400000");
  write_quota("/my groups/cpu/inner", "200000");
  write("/my groups/memory/memory.limit_in_bytes", "536870912");
  EXPECT_EQ(cgroup_cores(root_), 2);
  EXPECT_EQ(cgroup_memory_bytes(root_), 536870912);
}

TEST_F(Cgroups, TheTightestAncestorBindsInVersion2) {
  write("/proc/self/cgroup", "1:name=systemd:/other\n0::/a/b");
  write("/proc/self/mountinfo", "31 25 0:27 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw,nsdelegate");
  write("/sys/fs/cgroup/a/b/cpu.max", "max 100000");
  write("/sys/fs/cgroup/a/cpu.max", "50000 100000");
  write("/sys/fs/cgroup/a/b/memory.max", "1000000");
  write("/sys/fs/cgroup/a/memory.max", "max");
  EXPECT_EQ(cgroup_cores(root_), 1);
  EXPECT_EQ(cgroup_memory_bytes(root_), 1000000);
}

}  // namespace
}  // namespace recurra
