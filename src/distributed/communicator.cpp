#include "src/distributed/communicator.h"

#include "halfstep/error.h"
#include "src/distributed/transports.h"

namespace hs {
namespace {

std::shared_ptr<kernels::Transport> open_transport(const Ranks& ranks, Device device) {
  const RankGroup* group = RankGroup::of(ranks);
  if (!group || !group->mpi) return nullptr;
  if (!device.is_cuda()) return group->mpi;
  if constexpr (kWithNccl) return open_nccl(ranks);
  if (ranks.count() == 1) return nullptr;
  throw InputError{
      "ranks on GPUs need NCCL, and Halfstep was built without it; install it and build with "
      "-DHALFSTEP_NCCL=ON"};
}

}  // namespace

Communicator::Communicator(Ranks ranks, Device device)
    : ranks_(std::move(ranks)), transport_(open_transport(ranks_, device)) {}

}  // namespace hs
