#include "halfstep/ranks.h"

#include <bit>

#include "halfstep/error.h"
#include "src/distributed/agreement.h"
#include "src/distributed/rank_group.h"
#include "src/distributed/transports.h"

namespace hs {

Ranks Ranks::from_launcher() {
  const std::optional<Launcher> launcher = Launcher::find();
  Ranks ranks;
  if constexpr (kWithMpi) {
    if (launcher || mpi_is_initialized()) ranks = RankGroup::make(join_mpi());
  }
  if (!launcher || launcher->processes <= ranks.count()) return ranks;
  throw InputError{
      launcher->describe() + ", which would each train alone: " +
      (kWithMpi ? "MPI does not connect them. Use the mpirun of the MPI that Halfstep was built "
                  "with, or srun --mpi=pmix"
                : "Halfstep was built without MPI. Install Open MPI (libopenmpi-dev) and build "
                  "with -DHALFSTEP_MPI=ON") +
      ". To train in one process, unset " + launcher->variable};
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
