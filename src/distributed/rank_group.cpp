#include "src/distributed/rank_group.h"

#include "src/runtime/cuda_status.h"

namespace hs {

Ranks RankGroup::make(RankGroup group) {
  Ranks ranks;
  ranks.group_ = std::make_shared<const RankGroup>(std::move(group));
  return ranks;
}

void RankGroup::exchange(kernels::Collective::Kind kind, std::span<int32_t> words) const {
  if (mpi) mpi->run({mpi.get(), kind, words.data(), std::ssize(words), DType::int32}, nullptr);
}

Ranks disconnected(const Ranks& ranks) {
  if (!RankGroup::of(ranks)) return ranks;
  RankGroup group = *RankGroup::of(ranks);
  group.mpi = nullptr;
  return RankGroup::make(std::move(group));
}

Device own_gpu(const Ranks& ranks, Device first) {
  // A launcher that binds GPUs shows each rank only its own.
  if (ranks.count() == 1 || count_gpus() <= 1) return first;
  return Device::cuda(first.index + RankGroup::of(ranks)->local_rank);
}

}  // namespace hs
