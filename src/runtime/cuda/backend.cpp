#include <cuda_runtime_api.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <optional>

#include "kernels/architecture.h"
#include "kernels/copy.h"
#include "kernels/cuda/check.h"
#include "kernels/cuda/libraries.h"
#include "src/runtime/backend.h"
#include "src/runtime/cuda/emulation.h"

namespace hs {
namespace {

using kernels::cuda::check;

using StreamHandle = std::shared_ptr<CUstream_st>;
using Event = std::shared_ptr<CUevent_st>;
/// Empty unless the GPU's work depends on other ranks.
using SharedWaiter = std::shared_ptr<CudaBackend::Waiter>;

StreamHandle make_stream(int priority) {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, priority),
        "creating a stream");
  return {stream, cudaStreamDestroy};
}

Event make_event() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "creating an event");
  return {event, cudaEventDestroy};
}

cudaDeviceProp select_device(int index) {
  cudaDeviceProp properties{};
  check(cudaSetDevice(index), "selecting the GPU");
  check(cudaGetDeviceProperties(&properties, index), "querying the GPU");
  emulate_older_architecture(properties);
  return properties;
}

/// NVIDIA's bug 5807900: on these, until toolkit 13.2, matmuls that run side by side may be wrong.
bool forbids_side_stream(int architecture) {
  return architecture / 10 == 10 || architecture / 10 == 11;
}

/// Of an event or a stream that was queried.
bool is_done(cudaError_t status) {
  if (status != cudaErrorNotReady) check(status, "running on the GPU");
  return status == cudaSuccess;
}

class CudaFence : public Fence {
 public:
  CudaFence(StreamHandle stream, SharedWaiter waiter)
      : stream_(std::move(stream)), waiter_(std::move(waiter)) {}

  void set() override { check(cudaEventRecord(event_.get(), stream_.get()), "setting a fence"); }

  bool reached() override { return is_done(cudaEventQuery(event_.get())); }

  void wait() override {
    if (*waiter_) (*waiter_)([this] { return reached(); });
    check(cudaEventSynchronize(event_.get()), "running on the GPU");
  }

 private:
  StreamHandle stream_;
  SharedWaiter waiter_;
  Event event_ = make_event();
};

class Gpu final : public CudaBackend {
 public:
  explicit Gpu(int index) : index_(index), properties_(select_device(index)) {}

  std::string name() const override { return properties_.name; }

  int architecture() const override { return architecture_of(properties_); }
  void wait_with(Waiter waiter) override { *waiter_ = std::move(waiter); }

  int64_t free_bytes() const override {
    activate();
    size_t free = 0;
    size_t total = 0;
    check(cudaMemGetInfo(&free, &total), "asking for free memory");
    return static_cast<int64_t>(free);
  }

  Memory allocate(int64_t bytes) override {
    activate();
    void* memory = nullptr;
    const cudaError_t status = cudaMalloc(&memory, bytes);
    if (status == cudaErrorMemoryAllocation) {
      cudaGetLastError();  // or the next launch would report it
      return nullptr;
    }
    check(status, "allocating GPU memory");
    return owned(memory, cudaFree);
  }

  Memory allocate_pinned(int64_t bytes) override {
    activate();
    void* memory = nullptr;
    if (cudaHostAlloc(&memory, bytes, cudaHostAllocMapped) == cudaSuccess)
      return owned(memory, cudaFreeHost);
    cudaGetLastError();
    return nullptr;
  }

  Memory allocate_mapped(int64_t bytes) override {
    Memory memory = allocate_pinned(bytes);
    if (!memory) throw OutOfMemory{"the host has no more memory that the GPU can reach"};
    std::memset(memory.get(), 0, bytes);
    return memory;
  }

  bool reaches(const void* address) const override {
    activate();
    cudaPointerAttributes attributes{};
    check(cudaPointerGetAttributes(&attributes, address), "looking up an address");
    return attributes.devicePointer == address &&
           (attributes.type != cudaMemoryTypeDevice || attributes.device == index_);
  }

  void upload(void* to, const void* from, int64_t bytes) override {
    upload_through(small_uploads_, to, bytes, [from](int64_t offset, int64_t size, void* staged) {
      std::memcpy(staged, static_cast<const std::byte*>(from) + offset, size);
    });
  }

  void upload_parts(void* to, int64_t bytes, const PartReader& read) override {
    if (bytes <= small_uploads_.slot_bytes) {
      upload_through(small_uploads_, to, bytes, read);
      return;
    }
    if (!large_uploads_) large_uploads_ = make_staging(4, 8 << 20);
    upload_through(*large_uploads_, to, bytes, [&](int64_t first, int64_t size, void* staged) {
      read_on_all_cores(staged, size, [&](int64_t offset, int64_t count, void* part) {
        read(first + offset, count, part);
      });
    });
  }

  void download(void* to, const void* from, int64_t bytes) override {
    activate();
    if (*waiter_) synchronize();  // or a copy to memory that is not pinned would block unwatched
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToHost, main_.get()),
          "copying from the GPU");
    synchronize();
  }

  void synchronize() override {
    if (*waiter_) (*waiter_)([this] { return is_done(cudaStreamQuery(main_.get())); });
    check(cudaStreamSynchronize(main_.get()), "running on the GPU");
  }

  std::unique_ptr<Fence> make_fence() override {
    activate();
    return std::make_unique<CudaFence>(main_, waiter_);
  }

  Command compile(std::vector<Command> commands) override {
    activate();
    cudaGraphExec_t executable = nullptr;
    check(cudaGraphInstantiateWithFlags(&executable, capture(commands).get(),
                                        cudaGraphInstantiateFlagUseNodePriority),
          "building a CUDA graph");
    return [this, graph = std::shared_ptr<CUgraphExec_st>{executable, cudaGraphExecDestroy}] {
      activate();
      check(cudaGraphLaunch(graph.get(), main_.get()), "replaying a CUDA graph");
    };
  }

  void activate() const override { check(cudaSetDevice(index_), "selecting the GPU"); }

  kernels::Cuda target(Stream which) const override {
    return {.stream = stream_of(which),
            .architecture = architecture(),
            .multiprocessors = properties_.multiProcessorCount,
            .shared_bytes = static_cast<int>(properties_.sharedMemPerBlockOptin),
            .dependent_launch = dependent_launch_,
            .cublas = cublas_.get(),
            .cudnn = cudnn_.get()};
  }

  void order(Stream first, Stream second) override {
    check(cudaEventRecord(handover_.get(), stream_of(first)), "ordering streams");
    check(cudaStreamWaitEvent(stream_of(second), handover_.get()), "ordering streams");
  }

 private:
  /// A ring of pinned buffers, through which uploads keep the host ahead of the GPU.
  struct Staging {
    int64_t slot_bytes;
    Memory memory;
    std::vector<std::unique_ptr<Fence>> fences{};
    size_t uploads = 0;
  };

  Staging make_staging(int64_t slots, int64_t slot_bytes) {
    Staging staging{slot_bytes, allocate_mapped(slots * slot_bytes)};
    while (std::ssize(staging.fences) < slots) staging.fences.push_back(make_fence());
    return staging;
  }

  void upload_through(Staging& staging, void* to, int64_t bytes, const PartReader& read) const {
    activate();
    for (int64_t done = 0; done < bytes; done += staging.slot_bytes) {
      const int64_t size = std::min(staging.slot_bytes, bytes - done);
      const size_t slot = staging.uploads++ % staging.fences.size();
      std::byte* staged = staging.memory.get() + (slot * staging.slot_bytes);
      staging.fences[slot]->wait();
      read(done, size, staged);
      run(target(Stream::main),
          kernels::CopyBytes{staged, static_cast<std::byte*>(to) + done, size});
      staging.fences[slot]->set();
    }
  }

  // Started work may still use the memory, and CUDA does not promise that freeing waits for it.
  Memory owned(void* memory, cudaError_t (*release)(void*)) const {
    return {static_cast<std::byte*>(memory), [stream = main_, release](std::byte* address) {
              cudaStreamSynchronize(stream.get());
              release(address);
            }};
  }

  cudaStream_t stream_of(Stream which) const {
    return std::array{main_.get(), side_.get(), transfer_.get()}[static_cast<size_t>(which)];
  }

  std::shared_ptr<CUgraph_st> capture(const std::vector<Command>& commands) {
    cudaGraph_t graph = nullptr;
    // Relaxed, because cuBLASLt and cuDNN may load a kernel at its first launch.
    check(cudaStreamBeginCapture(main_.get(), cudaStreamCaptureModeRelaxed), "capturing a graph");
    try {
      for (const Command& command : commands) command();
    } catch (...) {
      if (cudaStreamEndCapture(main_.get(), &graph) == cudaSuccess) cudaGraphDestroy(graph);
      cudaGetLastError();
      throw;
    }
    check(cudaStreamEndCapture(main_.get(), &graph), "capturing a graph");
    return {graph, cudaGraphDestroy};
  }

  int index_;
  cudaDeviceProp properties_;
  SharedWaiter waiter_ = std::make_shared<Waiter>();
  // Kernels that were compiled for an older GPU do not wait for earlier ones themselves.
  bool dependent_launch_ =
      std::min(architecture_of(properties_), kernels::compiled_architecture()) >= kernels::kHopper;
  StreamHandle main_ = make_stream(-1);  // the lower number goes first
  StreamHandle side_ =
      forbids_side_stream(kernels::physical_architecture()) ? main_ : make_stream(0);
  StreamHandle transfer_ = make_stream(-2);  // other GPUs are waiting for it
  Event handover_ = make_event();
  std::shared_ptr<kernels::Cublas> cublas_ = kernels::open_cublas();
  std::shared_ptr<kernels::Cudnn> cudnn_ = kernels::open_cudnn();
  Staging small_uploads_ = make_staging(16, 256 << 10);
  std::optional<Staging> large_uploads_;
};

}  // namespace

std::shared_ptr<CudaBackend> make_cuda_backend(int index) { return std::make_shared<Gpu>(index); }

}  // namespace hs
