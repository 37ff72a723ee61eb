#include <omp.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <optional>
#include <utility>

#include "halfstep/error.h"
#include "src/base/text.h"
#include "src/runtime/backend.h"
#include "src/runtime/cgroups.h"

namespace hs {
namespace {

/// One of the shell's limits on a process's memory.
struct Ulimit {
  std::optional<int64_t> bytes() const {
    rlimit limit{};
    if (getrlimit(resource, &limit) != 0 || limit.rlim_cur > INT64_MAX) return std::nullopt;
    return static_cast<int64_t>(limit.rlim_cur);
  }

  int64_t used_bytes() const {
    std::ifstream usage{"/proc/self/statm"};
    int64_t pages = 0;
    for (int i = 0; i <= statm_column; ++i) usage >> pages;
    return pages * sysconf(_SC_PAGESIZE);
  }

  const char* flag;
  decltype(RLIMIT_AS) resource;
  int statm_column;
};

constexpr std::array kUlimits{Ulimit{"-v", RLIMIT_AS, 0}, Ulimit{"-d", RLIMIT_DATA, 5}};

/// Large blocks ask for huge pages, which make their first touch and a matmul's strides cheaper.
void* allocate_pages(int64_t bytes) {
  constexpr int64_t kHugePage = 2 << 20;
  if (bytes % kHugePage != 0) return std::aligned_alloc(Backend::kAlignment, bytes);
  void* memory = std::aligned_alloc(kHugePage, bytes);
  if (memory) madvise(memory, bytes, MADV_HUGEPAGE);
  return memory;
}

class CpuBackend : public Backend {
 public:
  explicit CpuBackend(int threads) : threads_(threads) {}

  std::string name() const override { return "CPU, " + quantity(threads_, "thread"); }

  int64_t free_bytes() const override {
    int64_t free = *room_;
    for (const Ulimit& limit : kUlimits) {
      if (const auto bytes = limit.bytes()) free = std::min(free, *bytes - limit.used_bytes());
    }
    return std::max<int64_t>(free, 0);
  }

  // Linux would promise more than the machine has, and later kill the process without a word.
  Memory allocate(int64_t bytes) override {
    bytes = kernels::round_up(bytes, kAlignment);
    void* memory = bytes <= *room_ ? allocate_pages(bytes) : nullptr;
    if (!memory) return nullptr;
    *room_ -= bytes;
    return {static_cast<std::byte*>(memory), [room = room_, bytes](std::byte* address) {
              std::free(address);
              *room += bytes;
            }};
  }

  Memory allocate_mapped(int64_t bytes) override {
    Memory memory = allocate(bytes);
    if (!memory) throw OutOfMemory{"out of host memory" + ulimit_note()};
    std::memset(memory.get(), 0, bytes);
    return memory;
  }

  bool reaches(const void* /*address*/) const override { return true; }

  void upload(void* to, const void* from, int64_t bytes) override { download(to, from, bytes); }

  void download(void* to, const void* from, int64_t bytes) override {
    if (bytes > 0) std::memcpy(to, from, bytes);
  }

  void synchronize() override {}

  std::unique_ptr<Fence> make_fence() override { return std::make_unique<Fence>(); }

  Command compile(std::vector<Command> commands) override {
    return [recorded = std::move(commands)] {
      for (const Command& command : recorded) command();
    };
  }

 private:
  int threads_;
  std::shared_ptr<int64_t> room_ = std::make_shared<int64_t>(host_memory_limit());
};

}  // namespace

int64_t host_memory_limit() {
  int64_t limit = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  limit = std::min(limit, ControlGroups{}.memory_bytes().value_or(limit));
  for (const Ulimit& own : kUlimits) limit = std::min(limit, own.bytes().value_or(limit));
  return limit;
}

std::string ulimit_note() {
  std::string note;
  for (const Ulimit& limit : kUlimits) {
    if (const auto bytes = limit.bytes()) {
      note += std::string{"; `ulimit "} + limit.flag + "` allows this process only " +
              mebibytes(*bytes) + ", so raise that if you can";
    }
  }
  return note;
}

std::shared_ptr<Backend> make_cpu_backend(int threads) {
  return std::make_shared<CpuBackend>(threads);
}

int default_cpu_threads(int processes) {
  const int threads = omp_get_max_threads();
  if (std::getenv("OMP_NUM_THREADS")) return threads;
  // OpenMP counts the cores that it may run on, which in a container are often all of the host's.
  const int64_t cores = std::min<int64_t>(threads, ControlGroups{}.cores().value_or(threads));
  return std::max(1, static_cast<int>(cores) / processes);
}

}  // namespace hs
