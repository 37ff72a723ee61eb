#include "src/distributed/rank_group.h"

#include <unistd.h>

#include <array>
#include <bit>
#include <cstdlib>
#include <filesystem>

#include "src/base/require.h"
#include "src/distributed/agreement.h"
#include "src/runtime/cuda_status.h"

namespace hs {
namespace {

/// 0 if it is not set.
int number_in(const char* variable) {
  const char* text = std::getenv(variable);
  return number_spelled<int>(text ? text : "").value_or(0);
}

/// Whether this was started by hand from the shell of `srun --pty`. The step's variables then tell
/// of that shell, and no other task runs this program.
bool is_under_sruns_shell() {
  if (!std::getenv("SLURM_PTY_PORT") || number_in("SLURM_PROCID") != 0) return false;
  // The tasks of an srun that is typed there inherit the port, but their input is a pipe.
  const int task = number_in("SLURM_TASK_PID");
  std::error_code unknown;
  return task != getpid() &&
         !std::filesystem::is_fifo("/proc/" + std::to_string(task) + "/fd/0", unknown);
}

struct Sign {
  const char* launcher;
  const char* count;  // the variable that holds the number of processes
  int fewest;
  bool srun_sets_it = false;
};

// The innermost launcher comes first, since mpirun starts its daemons with srun. One task of srun
// may well be a shell, where MPI would not start. Scripts export WORLD_SIZE under any launcher, so
// it counts only where there is no other sign.
constexpr std::array kSigns{
    Sign{"mpirun", "OMPI_COMM_WORLD_SIZE", 1},     Sign{"torchrun", "LOCAL_WORLD_SIZE", 2},
    Sign{"an MPI launcher", "PMI_SIZE", 2, true},  Sign{"srun", "SLURM_STEP_NUM_TASKS", 2, true},
    Sign{"an MPI launcher", "MPI_LOCALNRANKS", 2}, Sign{"torchrun or its like", "WORLD_SIZE", 2}};

}  // namespace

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

std::optional<Launcher> Launcher::find() {
  const bool is_by_hand = is_under_sruns_shell();
  for (const auto& [launcher, count, fewest, srun_sets_it] : kSigns) {
    if (is_by_hand && srun_sets_it) continue;
    if (const int processes = number_in(count); processes >= fewest) {
      return Launcher{launcher, count, processes};
    }
  }
  return std::nullopt;
}

std::string Launcher::describe() const {
  return name + " started " + std::to_string(processes) + " processes";
}

Ranks Ranks::from_launcher() {
  const std::optional<Launcher> launcher = Launcher::find();
  Ranks ranks;
  if constexpr (kWithMpi) {
    if (launcher || mpi_is_initialized()) ranks = RankGroup::make(join_mpi());
  }
  if (!launcher || launcher->processes <= ranks.count()) return ranks;
  throw input_error(
      launcher->describe(), ", which would each train alone: ",
      kWithMpi ? "MPI does not connect them. Use the mpirun of the MPI that Halfstep was built "
                 "with, or srun --mpi=pmix"
               : "Halfstep was built without MPI. Install Open MPI (libopenmpi-dev) and build "
                 "with -DHALFSTEP_MPI=ON",
      ". To train in one process, unset ", launcher->variable);
}

int Ranks::rank() const { return group_ ? group_->rank : 0; }

int Ranks::count() const { return group_ ? group_->count : 1; }

double Ranks::sum(double value) const {
  double total = 0;
  for (const int64_t bits : all_gather(*this, std::bit_cast<int64_t>(value))) {
    total += std::bit_cast<double>(bits);
  }
  return total;
}

}  // namespace hs
