#pragma once

#include "src/distributed/rank_group.h"
#include "src/runtime/cuda_status.h"
#include "tests/support/train_test.h"

namespace hs::test {

/// Starts programs with Open MPI's mpirun, on this machine only.
class LaunchTest : public TrainTest {
 protected:
  void SetUp() override {
    TrainTest::SetUp();
    if (!kWithMpi) GTEST_SKIP() << "needs a build with MPI";
    if (device().is_cuda() && !kWithNccl) GTEST_SKIP() << "needs a build with NCCL";
    if (shell("mpirun --version | grep 'Open MPI'") != 0) GTEST_SKIP() << "needs Open MPI's mpirun";
  }

  static std::string mpirun(int ranks) {
    // NCCL lets ranks share a GPU if it takes them for different machines.
    const std::string sharing =
        R"(sh -c 'export CUDA_VISIBLE_DEVICES=0 NCCL_HOSTID=$OMPI_COMM_WORLD_RANK )"
        R"(NCCL_SOCKET_IFNAME=lo NCCL_IB_DISABLE=1; exec "$@"' sh )";
    // Open MPI does not free all that it allocates.
    return "env -u GTEST_TOTAL_SHARDS -u GTEST_SHARD_INDEX ASAN_OPTIONS=detect_leaks=0 mpirun "
           "--allow-run-as-root "
           "--oversubscribe --bind-to none --timeout 300 --mca pml ob1 --mca btl self,vader "
           "--mca btl_vader_single_copy_mechanism none -n " +
           std::to_string(ranks) + ' ' +
           (device().is_cuda() && ranks > count_gpus() ? sharing : "");
  }
};

}  // namespace hs::test
