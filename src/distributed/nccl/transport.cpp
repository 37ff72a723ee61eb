#include <dlfcn.h>
#include <nccl.h>

#include <array>
#include <bit>
#include <exception>
#include <future>

#include "kernels/cuda/libraries.h"
#include "src/base/require.h"
#include "src/distributed/agreement.h"
#include "src/distributed/rank_group.h"

namespace hs {
namespace {

using kernels::Collective;

struct Symbol {
  template <class Function>
  operator Function*() const {
    return reinterpret_cast<Function*>(address);
  }

  void* address;
};

/// Loaded only when it is wanted: it is over 200 MB, and a single process runs without it.
struct Library {
  static void* load() {
    for (const char* name : {"libnccl.so.2", HALFSTEP_NCCL_LIBRARY}) {
      if (void* handle = dlopen(name, RTLD_NOW)) return handle;
    }
    throw input_error("cannot load NCCL: ", dlerror());
  }

  Symbol find(const char* name) const {
    void* address = dlsym(handle, name);
    if (!address) throw input_error("NCCL is too old: it has no ", name);
    return {address};
  }

  void check(ncclResult_t status, const char* advice = "") const {
    if (status == ncclSuccess) return;
    throw Error{std::string{"NCCL: "} + error_string(status) + ": " + last_error(nullptr) + advice};
  }

  void* handle = load();
  decltype(&ncclGetVersion) version = find("ncclGetVersion");
  decltype(&ncclGetErrorString) error_string = find("ncclGetErrorString");
  decltype(&ncclGetLastError) last_error = find("ncclGetLastError");
  decltype(&ncclGetUniqueId) unique_id = find("ncclGetUniqueId");
  decltype(&ncclCommInitRank) init_rank = find("ncclCommInitRank");
  decltype(&ncclCommDestroy) destroy = find("ncclCommDestroy");
  decltype(&ncclCommAbort) abort = find("ncclCommAbort");
  decltype(&ncclCommGetAsyncError) async_error = find("ncclCommGetAsyncError");
  decltype(&ncclAllReduce) all_reduce = find("ncclAllReduce");
  decltype(&ncclReduceScatter) reduce_scatter = find("ncclReduceScatter");
  decltype(&ncclAllGather) all_gather = find("ncclAllGather");
  decltype(&ncclBroadcast) broadcast = find("ncclBroadcast");
};

ncclDataType_t type_of(DType dtype) {
  return std::array{ncclFloat32, ncclFloat16, ncclBfloat16, ncclInt32}[static_cast<size_t>(dtype)];
}

class Nccl final : public kernels::Transport {
 public:
  Nccl(const Library& nccl, const ncclUniqueId& id, const Ranks& ranks)
      : nccl_(nccl), mpi_(RankGroup::of(ranks)->mpi), rank_(ranks.rank()), count_(ranks.count()) {
    const ncclResult_t status = nccl_.init_rank(&communicator_, count_, id, rank_);
    nccl_.check(status, status == ncclInvalidUsage ? ". Each rank needs a GPU of its own" : "");
  }
  Nccl(const Nccl&) = delete;
  Nccl& operator=(const Nccl&) = delete;

  // Destroying waits for the other ranks, which after a failure may never come.
  ~Nccl() override {
    if (aborting_.valid()) return;
    (std::uncaught_exceptions() > 0 ? nccl_.abort : nccl_.destroy)(communicator_);
  }

  void run(const Collective& c, CUstream_st* stream) override {
    if (failure_) std::rethrow_exception(failure_);
    nccl_.check(start(c, stream));
  }

  void await(const std::function<bool()>& is_done) override {
    if (failure_) std::rethrow_exception(failure_);
    try {
      mpi_->await([&] {
        raise_async_error();
        return is_done();
      });
    } catch (const Error&) {
      failure_ = std::current_exception();
      // Aborting ends the kernels that wait for the others. It then blocks until the graphs that
      // hold them are gone, which this thread has yet to see to.
      aborting_ = std::async(std::launch::async, nccl_.abort, communicator_);
      throw;
    }
  }

 private:
  /// NCCL tells of a failed network in no other way: its kernels just wait for ever.
  void raise_async_error() const {
    ncclResult_t status = ncclSuccess;
    nccl_.check(nccl_.async_error(communicator_, &status));
    if (status != ncclInProgress) nccl_.check(status, ". A rank or the network has failed");
  }

  ncclResult_t start(const Collective& c, CUstream_st* stream) const {
    const ncclDataType_t type = type_of(c.dtype);
    const int64_t share = c.size / count_;
    void* own = static_cast<std::byte*>(c.data) + rank_ * share * size_of(c.dtype);
    switch (c.kind) {
      case Collective::Kind::all_reduce:
        return nccl_.all_reduce(c.data, c.data, c.size, type, ncclSum, communicator_, stream);
      case Collective::Kind::reduce_scatter:
        return nccl_.reduce_scatter(c.data, own, share, type, ncclSum, communicator_, stream);
      case Collective::Kind::all_gather:
        return nccl_.all_gather(own, c.data, share, type, communicator_, stream);
      case Collective::Kind::broadcast: break;
    }
    return nccl_.broadcast(c.data, c.data, c.size, type, 0, communicator_, stream);
  }

  Library nccl_;
  std::shared_ptr<kernels::Transport> mpi_;
  int rank_;
  int count_;
  ncclComm_t communicator_ = nullptr;
  std::exception_ptr failure_;
  std::future<ncclResult_t> aborting_;  // its destructor waits
};

}  // namespace

std::shared_ptr<kernels::Transport> open_nccl(const Ranks& ranks) {
  std::unique_ptr<Library> nccl;
  ncclUniqueId id{};
  run_collectively(ranks, [&] {
    nccl = std::make_unique<Library>();
    if (ranks.rank() == 0) nccl->check(nccl->unique_id(&id));
  });
  auto words = std::bit_cast<std::array<int32_t, sizeof id / 4>>(id);
  RankGroup::of(ranks)->exchange(Collective::Kind::broadcast, words);
  return std::make_shared<Nccl>(*nccl, std::bit_cast<ncclUniqueId>(words), ranks);
}

std::string nccl_version() {
  const Library nccl;
  int number = 0;
  nccl.check(nccl.version(&number));
  return kernels::library_version(number);
}

}  // namespace hs
