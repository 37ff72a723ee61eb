#include "src/distributed/launcher.h"

#include <array>
#include <charconv>
#include <cstdlib>
#include <cstring>

namespace hs {
namespace {

struct Sign {
  const char* launcher;
  const char* count;  // the variable that holds the number of processes
  int fewest;
};

// The innermost launcher comes first, since mpirun starts its daemons with srun. One task of srun
// may well be a shell, where MPI would not start.
constexpr std::array kSigns{
    Sign{"mpirun", "OMPI_COMM_WORLD_SIZE", 1}, Sign{"torchrun", "LOCAL_WORLD_SIZE", 2},
    Sign{"an MPI launcher", "PMI_SIZE", 2}, Sign{"srun", "SLURM_STEP_NUM_TASKS", 2}};

}  // namespace

std::optional<Launcher> Launcher::find() {
  for (const auto& [launcher, count, fewest] : kSigns) {
    const char* text = std::getenv(count);
    int processes = 0;
    if (text) std::from_chars(text, text + std::strlen(text), processes);
    if (processes >= fewest) return Launcher{launcher, processes};
  }
  return std::nullopt;
}

std::string Launcher::describe() const {
  return name + " started " + std::to_string(processes) + " processes";
}

}  // namespace hs
