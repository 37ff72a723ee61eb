#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "halfstep/device.h"
#include "halfstep/ranks.h"
#include "kernels/collective.h"

namespace hs {

/// The inside of a Ranks.
struct RankGroup {
  /// Null for a process that no launcher started.
  static const RankGroup* of(const Ranks& ranks) { return ranks.group_.get(); }
  static Ranks make(RankGroup group);

  /// In the host's memory. It waits for every rank to call it.
  void exchange(kernels::Collective::Kind kind, std::span<int32_t> words) const;

  int rank = 0;
  int count = 1;
  int local_rank = 0;     // among those of this machine
  int sharing_cores = 1;  // the ranks that run on the same cores as this one, itself included
  std::shared_ptr<kernels::Transport> mpi;
};

/// The same place among as many ranks, but with no way to the others: for a dry run.
Ranks disconnected(const Ranks& ranks);

/// The GPU of this rank, if `first` is that of its machine's first rank.
Device own_gpu(const Ranks& ranks, Device first);

/// What the environment says of the program that started this one.
struct Launcher {
  /// Nothing if none did.
  static std::optional<Launcher> find();

  /// Such as "mpirun started 4 processes".
  std::string describe() const;

  std::string name;
  std::string variable;  // that says so
  int processes;
};

// MPI and NCCL are optional, and only the functions of one that is built in are defined.
inline constexpr bool kWithMpi = HALFSTEP_WITH_MPI;
inline constexpr bool kWithNccl = HALFSTEP_WITH_NCCL;

bool mpi_is_initialized();
/// Initializes MPI unless the program has.
RankGroup join_mpi();
std::string mpi_version();

/// Connects the calling thread's current GPU to those of the other ranks.
std::shared_ptr<kernels::Transport> open_nccl(const Ranks& ranks);
/// Throws InputError if the library cannot be loaded.
std::string nccl_version();

}  // namespace hs
