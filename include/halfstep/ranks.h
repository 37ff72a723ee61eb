#pragma once

#include <memory>

namespace hs {
struct RankGroup;
}  // namespace hs

namespace [[gnu::visibility("default")]] hs {

/// The processes that train one model together, each on its own part of every batch. Copies refer
/// to the same ones. All ranks must make the same contexts, optimizers, graphs and steps, in the
/// same order.
class Ranks {
 public:
  /// This process alone.
  Ranks() = default;

  /// Those that mpirun or srun started, or MPI_COMM_WORLD if the program has initialized MPI
  /// itself; otherwise this process alone. Throws InputError if it is one of several that it cannot
  /// reach, as in a build without MPI.
  static Ranks from_launcher();

  /// From 0.
  int rank() const;
  int count() const;

  /// Of every rank's `value`. It waits for them all, and each gets the same bits.
  double sum(double value) const;

 private:
  friend struct RankGroup;

  std::shared_ptr<const RankGroup> group_;
};

}  // namespace hs
