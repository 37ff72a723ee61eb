#pragma once

#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "halfstep/context.h"
#include "kernels/collective.h"

namespace hs {

/// The inside of a Ranks. Its functions wait for every rank to call them.
struct RankGroup {
  /// Null for a process that no launcher started.
  static const RankGroup* of(const Ranks& ranks) { return ranks.group_.get(); }
  static Ranks make(RankGroup group);

  /// In the host's memory.
  void exchange(kernels::Collective::Kind kind, std::span<int32_t> words) const;

  int rank = 0;
  int count = 1;
  int local_rank = 0;     // among those of this machine
  int sharing_cores = 1;  // the ranks that run on the same cores as this one, itself included
  std::shared_ptr<kernels::Transport> mpi;
};

/// The same place among as many ranks, but with no way to the others: for a dry run.
Ranks imagined(const Ranks& ranks);

/// The GPU of this rank, if `first` is that of its machine's first rank.
Device own_gpu(const Ranks& ranks, Device first);

/// Every rank's value, in order.
std::vector<int64_t> gather(const Ranks& ranks, int64_t value);
bool on_any_rank(const Ranks& ranks, bool condition);
/// Throws InputError on all ranks unless they have the same `value` of `what`.
void require_same(const Ranks& ranks, int64_t value, const std::string& what);

/// Calls `work`, which must not wait for other ranks. If it throws on any, it throws the same on
/// all, so that none is left waiting.
void together(const Ranks& ranks, const std::function<void()>& work);

/// Whether every rank has this error, and so they can still act together.
bool is_shared(const Ranks& ranks, const std::exception& error);

}  // namespace hs
