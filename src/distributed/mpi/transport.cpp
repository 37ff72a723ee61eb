#include <mpi.h>
#include <sched.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>

#include "halfstep/error.h"
#include "kernels/cpu/floats.h"
#include "src/distributed/mpi/heartbeat.h"
#include "src/distributed/rank_group.h"

namespace hs {
namespace {

using kernels::Collective;

bool is_finalized() {
  int finalized = 0;
  MPI_Finalized(&finalized);
  return finalized != 0;
}

// Finalizing waits for the other ranks, which after a failure may be waiting for this one. A rank
// that exits without it makes the launcher end them.
void finalize_unless_failed(int exit_status, void* /*unused*/) {
  if (exit_status == 0 && !is_finalized()) MPI_Finalize();
}

/// MPI has no such type. It sets this signature.
void add_bf16(void* from, void* to, int* size, MPI_Datatype* /*type*/) {
  std::array<float, 1024> run{};
  for (int64_t done = 0; done < *size; done += std::ssize(run)) {
    const int64_t count = std::min(std::ssize(run), *size - done);
    kernels::cpu::widen({from, DType::bf16}, done, count, run.data());
    kernels::cpu::store({to, DType::bf16, true}, done, count, run.data());
  }
}

MPI_Datatype type_of(DType dtype) {
  if (is_half(dtype)) return MPI_UINT16_T;
  return dtype == DType::fp32 ? MPI_FLOAT : MPI_INT32_T;
}

/// The first core that this process may run on.
int first_core() {
  cpu_set_t cores{};
  if (sched_getaffinity(0, sizeof cores, &cores) != 0) return 0;
  int core = 0;
  while (!CPU_ISSET(core, &cores)) ++core;
  return core;
}

/// A copy of the world, apart from the program's own messages.
MPI_Comm own_world() {
  MPI_Comm world = MPI_COMM_NULL;
  check_mpi(MPI_Comm_dup(MPI_COMM_WORLD, &world));
  check_mpi(MPI_Comm_set_errhandler(world, MPI_ERRORS_RETURN));
  return world;
}

class Mpi final : public kernels::Transport {
 public:
  Mpi() {
    check_mpi(MPI_Comm_rank(world_, &rank_));
    check_mpi(MPI_Comm_size(world_, &count_));
    check_mpi(MPI_Op_create(add_bf16, 1, &add_bf16_));
  }
  Mpi(const Mpi&) = delete;
  Mpi& operator=(const Mpi&) = delete;

  ~Mpi() override {
    if (is_finalized() || heartbeat_.has_given_up()) return;
    MPI_Op_free(&add_bf16_);
    MPI_Comm_free(&world_);
  }

  RankGroup place() const {
    RankGroup group{.rank = rank_, .count = count_};
    MPI_Comm machine = MPI_COMM_NULL;
    int neighbours = 0;
    check_mpi(MPI_Comm_split_type(world_, MPI_COMM_TYPE_SHARED, rank_, MPI_INFO_NULL, &machine));
    check_mpi(MPI_Comm_rank(machine, &group.local_rank));
    check_mpi(MPI_Comm_size(machine, &neighbours));
    const int core = first_core();
    std::vector<int> cores(neighbours);
    check_mpi(MPI_Allgather(&core, 1, MPI_INT, cores.data(), 1, MPI_INT, machine));
    check_mpi(MPI_Comm_free(&machine));
    group.sharing_cores = static_cast<int>(std::ranges::count(cores, core));
    return group;
  }

  void run(const Collective& c, CUstream_st* /*stream*/) override {
    if (c.size > INT32_MAX) throw Error{"MPI: cannot send 2^31 elements or more at once"};
    heartbeat_.raise_failure();
    MPI_Request request = MPI_REQUEST_NULL;
    check_mpi(start(c, &request));
    await([&] {
      int is_done = 0;
      check_mpi(MPI_Test(&request, &is_done, MPI_STATUS_IGNORE));
      return is_done != 0;
    });
    if (c.kind != Collective::Kind::reduce_scatter) return;
    std::ranges::copy(slice_, static_cast<std::byte*>(c.data) + rank_ * slice_.size());
  }

  void await(const std::function<bool()>& is_done) override { heartbeat_.await(is_done); }

 private:
  int start(const Collective& c, MPI_Request* request) {
    const auto size = static_cast<int>(c.size);
    const int share = size / count_;
    MPI_Datatype type = type_of(c.dtype);
    MPI_Op add = c.dtype == DType::bf16 ? add_bf16_ : MPI_SUM;
    switch (c.kind) {
      case Collective::Kind::all_reduce:
        return MPI_Iallreduce(MPI_IN_PLACE, c.data, size, type, add, world_, request);
      case Collective::Kind::reduce_scatter:
        // In place, MPI would leave the sum at the front, and anything in the rest.
        slice_.resize(share * size_of(c.dtype));
        return MPI_Ireduce_scatter_block(c.data, slice_.data(), share, type, add, world_, request);
      case Collective::Kind::all_gather:
        return MPI_Iallgather(MPI_IN_PLACE, 0, type, c.data, share, type, world_, request);
      case Collective::Kind::broadcast: break;
    }
    return MPI_Ibcast(c.data, size, type, 0, world_, request);
  }

  MPI_Comm world_ = own_world();
  Heartbeat heartbeat_{world_};
  MPI_Op add_bf16_ = MPI_OP_NULL;
  int rank_ = 0;
  int count_ = 1;
  std::vector<std::byte> slice_;
};

}  // namespace

bool mpi_is_initialized() {
  int initialized = 0;
  MPI_Initialized(&initialized);
  return initialized != 0;
}

RankGroup join_mpi() {
  if (!mpi_is_initialized()) {
    int provided = 0;
    check_mpi(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &provided));
    on_exit(finalize_unless_failed, nullptr);
  }
  const auto mpi = std::make_shared<Mpi>();
  RankGroup group = mpi->place();
  group.mpi = mpi;
  return group;
}

std::string mpi_version() {
  std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> text{};
  int length = 0;
  check_mpi(MPI_Get_library_version(text.data(), &length));
  return {text.data(), std::strcspn(text.data(), ",\n")};
}

}  // namespace hs
