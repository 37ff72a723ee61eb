#include "src/distributed/communicator.h"

#include "halfstep/error.h"

namespace hs {
namespace {

std::shared_ptr<kernels::Transport> open_transport(const Ranks& ranks, bool on_gpu) {
  const RankGroup* group = RankGroup::of(ranks);
  if (!group || !group->mpi) return nullptr;
  if (!on_gpu) return group->mpi;
  if constexpr (kWithNccl) return open_nccl(ranks);
  if (ranks.count() == 1) return nullptr;
  throw InputError{
      "ranks on GPUs need NCCL, and Halfstep was built without it; install it and build with "
      "-DHALFSTEP_NCCL=ON"};
}

}  // namespace

Communicator::Communicator(Ranks ranks, CudaBackend* gpu)
    : ranks_(std::move(ranks)), transport_(open_transport(ranks_, gpu != nullptr)) {
  if (!gpu || !transport_) return;
  gpu->wait_with([watched = std::weak_ptr{transport_}](const std::function<bool()>& is_done) {
    if (const auto transport = watched.lock()) transport->await(is_done);
  });
}

}  // namespace hs
