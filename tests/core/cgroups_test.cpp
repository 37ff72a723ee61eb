#include "src/runtime/cgroups.h"

#include <gtest/gtest.h>

#include "tests/support/scratch_folder.h"

namespace hs::test {
namespace {

TEST(Cgroups, TheLowestLimitOfAGroupAndItsParentsHolds) {
  const ScratchFolder root;
  root.write("proc/self/cgroup", "0::/jobs/mine\n");
  root.write("sys/fs/cgroup/jobs/cpu.max", "250000 100000\n");
  root.write("sys/fs/cgroup/jobs/memory.max", "4096\n");
  root.write("sys/fs/cgroup/jobs/mine/cpu.max", "max 100000\n");
  root.write("sys/fs/cgroup/jobs/mine/memory.max", "1024\n");
  root.write("sys/fs/cgroup/jobs/other/cpu.max", "100000 100000\n");
  EXPECT_EQ(ControlGroups{root.path()}.cores(), 3);
  EXPECT_EQ(ControlGroups{root.path()}.memory_bytes(), 1024);
}

TEST(Cgroups, AContainerOfVersion1SeesItsGroupAtTheTop) {
  const ScratchFolder root;
  root.write("proc/self/cgroup", "5:cpuset:/\n4:cpu,cpuacct:/docker/1f\n3:memory:/docker/1f\n");
  root.write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "50000\n");
  root.write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  root.write("sys/fs/cgroup/memory/memory.limit_in_bytes", "8589934592\n");
  EXPECT_EQ(ControlGroups{root.path()}.cores(), 1);
  EXPECT_EQ(ControlGroups{root.path()}.memory_bytes(), int64_t{8} << 30);
}

TEST(Cgroups, NoFilesOrNoQuotaMeanNoLimit) {
  const ScratchFolder root;
  EXPECT_EQ(ControlGroups{root.path()}.memory_bytes(), std::nullopt);
  root.write("proc/self/cgroup", "4:cpu:/\n");
  root.write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
  root.write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(ControlGroups{root.path()}.cores(), std::nullopt);
}

}  // namespace
}  // namespace hs::test
