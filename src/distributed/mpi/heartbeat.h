#pragma once

#include <mpi.h>

#include <chrono>
#include <functional>
#include <string>
#include <vector>

namespace hs {

/// Throws Error unless `status` is MPI_SUCCESS.
void check_mpi(int status);

/// Waits for other ranks, but not for ever. In a long wait each rank tells all others from time to
/// time that it is there. Those that are not heard from are the ones that hold up the rest.
class Heartbeat {
 public:
  using Seconds = std::chrono::duration<double>;

  /// Throws InputError if HALFSTEP_RANK_TIMEOUT is no number of seconds.
  explicit Heartbeat(MPI_Comm world);

  /// Polls `is_done`. It warns of ranks that do not answer, and throws Error once the time is up.
  /// So does every later call.
  void await(const std::function<bool()>& is_done);

  /// If so, an operation is still pending, and MPI must not be called again.
  bool has_given_up() const { return !failure_.empty(); }
  /// Throws the same Error again, if it has.
  void raise_failure() const;

 private:
  /// Returns those that were not heard from in this round or the one before.
  std::vector<int> exchange_beats(int round, std::vector<int>& heard_in_round) const;
  void warn(const std::vector<int>& absent, Seconds waited) const;
  [[noreturn]] void give_up(const std::vector<int>& absent);

  MPI_Comm world_;
  int rank_ = 0;
  int count_ = 1;
  Seconds timeout_;
  std::string failure_;
};

}  // namespace hs
