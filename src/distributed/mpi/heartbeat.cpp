#include "src/distributed/mpi/heartbeat.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <thread>
#include <utility>

#include "halfstep/log.h"
#include "src/base/require.h"
#include "src/base/text.h"

namespace hs {
namespace {

using namespace std::chrono_literals;
using Seconds = Heartbeat::Seconds;

constexpr const char* kVariable = "HALFSTEP_RANK_TIMEOUT";
constexpr Seconds kDefaultTimeout = 600s;
constexpr Seconds kLatestWarning = 30s;
/// By the third round, what a rank said during an earlier wait no longer counts.
constexpr int kRoundsBeforeWarning = 3;
constexpr int kTag = 0;

Seconds chosen_timeout() {
  const char* variable = std::getenv(kVariable);
  const std::string_view text = variable ? variable : "";
  if (text.empty()) return kDefaultTimeout;
  const double seconds = number_spelled<double>(text).value_or(0);
  require(seconds > 0, kVariable, "it is \"", text, "\", but must be a number of seconds above 0");
  return Seconds{seconds};
}

/// Such as "rank 1 has" or "ranks 1, 4 have".
std::string subject_for(const std::vector<int>& ranks) {
  return ranks.size() == 1 ? concatenate("rank ", ranks[0], " has")
                           : "ranks " + listed(ranks, ", ", 16) + " have";
}

/// Whether one had come from `rank`.
bool receive_beat(MPI_Comm world, int rank) {
  int has_come = 0;
  check_mpi(MPI_Iprobe(rank, kTag, world, &has_come, MPI_STATUS_IGNORE));
  if (has_come != 0)
    check_mpi(MPI_Recv(nullptr, 0, MPI_BYTE, rank, kTag, world, MPI_STATUS_IGNORE));
  return has_come != 0;
}

/// Leaves out the time for which this process was itself suspended, as a whole job may be.
class Stopwatch {
 public:
  Seconds read() {
    const auto now = std::chrono::steady_clock::now();
    return total_ += std::min<Seconds>(now - std::exchange(last_, now), 1s);
  }

 private:
  std::chrono::steady_clock::time_point last_ = std::chrono::steady_clock::now();
  Seconds total_{};
};

}  // namespace

void check_mpi(int status) {
  if (status == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(status, text.data(), &length);
  throw Error{"MPI: " + std::string{text.data()}};
}

Heartbeat::Heartbeat(MPI_Comm world) : world_(world), timeout_(chosen_timeout()) {
  check_mpi(MPI_Comm_rank(world, &rank_));
  check_mpi(MPI_Comm_size(world, &count_));
}

void Heartbeat::raise_failure() const {
  if (has_given_up()) throw Error{failure_};
}

void Heartbeat::await(const std::function<bool()>& is_done) {
  raise_failure();
  const Seconds interval = std::min(kLatestWarning, timeout_ / 2) / kRoundsBeforeWarning;
  Stopwatch stopwatch;
  std::vector<int> heard_in_round;
  std::vector<int> absent;
  bool has_warned = false;
  for (int round = 1; !is_done();) {
    if (!absent.empty()) std::this_thread::sleep_for(1ms);
    const Seconds waited = stopwatch.read();
    if (count_ == 1 || waited < std::min(round * interval, timeout_)) continue;
    absent = exchange_beats(round, heard_in_round);
    if (waited >= timeout_) give_up(absent);
    if (round++ < kRoundsBeforeWarning) absent.clear();
    if (!absent.empty() && !std::exchange(has_warned, true)) warn(absent, waited);
  }
}

std::vector<int> Heartbeat::exchange_beats(int round, std::vector<int>& heard_in_round) const {
  heard_in_round.resize(count_, -1);
  std::vector<int> absent;
  for (int other = 0; other < count_; ++other) {
    if (other == rank_) continue;
    MPI_Request sending = MPI_REQUEST_NULL;
    check_mpi(MPI_Isend(nullptr, 0, MPI_BYTE, other, kTag, world_, &sending));
    check_mpi(MPI_Request_free(&sending));
    while (receive_beat(world_, other)) heard_in_round[other] = round;
    if (heard_in_round[other] < round - 1) absent.push_back(other);
  }
  return absent;
}

// Rank 0, which has the run's log, may be among the absent. So the first that is there speaks.
void Heartbeat::warn(const std::vector<int>& absent, Seconds waited) const {
  if (std::ranges::lower_bound(absent, rank_) - absent.begin() < rank_) return;
  hs::warn(print_warnings, subject_for(absent), " not answered for ",
           std::round(waited.count() * 10) / 10, " s; the others give up after ", timeout_.count(),
           " s, which ", kVariable, " sets");
}

void Heartbeat::give_up(const std::vector<int>& absent) {
  failure_ = concatenate(absent.empty() ? "all ranks are there, but their exchange has been stuck"
                                        : subject_for(absent) + " not answered",
                         " for ", timeout_.count(),
                         " s. Look for a stopped process, or a GPU, disk or network that "
                         "hangs; if it is only slow, set ",
                         kVariable, " to more seconds");
  throw Error{failure_};
}

}  // namespace hs
