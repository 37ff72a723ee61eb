// MPI and NCCL. Each is optional, and only the functions of one that is built in are defined.
#pragma once

#include <optional>
#include <string>

#include "src/distributed/rank_group.h"

namespace hs {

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
