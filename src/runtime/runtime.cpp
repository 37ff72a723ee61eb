#include "src/runtime/runtime.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>

#include "halfstep/error.h"
#include "src/runtime/transports.h"

namespace hs {
namespace {

// Past this, overlap is not worth the memory: kernels that large fill the GPU by themselves.
constexpr int64_t kMostHeldAside = 128 << 20;

constexpr std::array kIndexNames{"embedding: id ", "cross_entropy: target "};

std::shared_ptr<CudaBackend> open_gpu(Device device, const Ranks& ranks) {
  together(ranks, [&] {
    if (const auto reason = why_unavailable(device)) {
      throw InputError{"cannot use " + to_string(device) + ": " + *reason};
    }
  });
  require_same(ranks, device.is_cuda() ? 1 : 0, "the number of GPUs that each uses");
  return device.is_cuda() ? make_cuda_backend(device.index) : nullptr;
}

std::shared_ptr<kernels::Transport> open_transport(Device device, const Ranks& ranks) {
  const RankGroup* group = RankGroup::of(ranks);
  if (!group || !group->mpi) return nullptr;
  if (!device.is_cuda()) return group->mpi;
  if constexpr (kWithNccl) return open_nccl(ranks);
  if (ranks.count() == 1) return nullptr;
  throw InputError{
      "ranks on GPUs need NCCL, and Halfstep was built without it; install it and build with "
      "-DHALFSTEP_NCCL=ON"};
}

int threads_for(const ContextOptions& options) {
  const RankGroup* group = RankGroup::of(options.ranks);
  return options.threads > 0 ? options.threads
                             : default_cpu_threads(group ? group->sharing_cores : 1);
}

bool environment_forces_reference() {
  const char* variable = std::getenv("HALFSTEP_KERNELS");
  const std::string value = variable ? variable : "";
  if (value.empty() || value == "fused" || value == "reference") return value == "reference";
  throw InputError{"HALFSTEP_KERNELS is \"" + value + "\", but must be fused or reference"};
}

}  // namespace

std::string mebibytes(int64_t bytes) {
  return std::to_string(kernels::ceil_div(bytes, 1 << 20)) + " MiB";
}

Runtime::Runtime(Device device, const ContextOptions& options)
    : device_(device),
      ranks_(options.ranks),
      deterministic_(options.deterministic),
      threads_(threads_for(options)),
      reference_forced_(environment_forces_reference()),
      kernels_(reference_forced_ ? Kernels::reference() : options.kernels),
      log_(ranks_.rank() == 0 ? options.log : nullptr),
      cuda_(open_gpu(device, ranks_)),
      backend_(cuda_ ? cuda_ : make_cpu_backend(threads_)),
      transport_(open_transport(device, ranks_)),
      pool_(std::make_shared<Pool>(backend_, stats_)),
      random_state_(allocate_from(*pool_, sizeof(kernels::RandomState))),
      bad_indices_(backend_->allocate_mapped(kIndexNames.size() * sizeof(kernels::BadIndex))) {
  set_seed(options.seed);
}

void Runtime::host_effect(Command effect) {
  effect();
  if (recording_) recording_->host_effects.push_back(std::move(effect));
}

void Runtime::order(Lane first, Lane second) {
  submit([gpu = cuda_.get(), first, second] { gpu->order(first, second); });
}

void Runtime::fork() {
  side_lane_busy_ = true;
  order(Lane::main, Lane::side);
}

void Runtime::join_network() {
  if (std::exchange(network_lane_busy_, false)) order(Lane::network, Lane::main);
}

void Runtime::exchange(kernels::Collective::Kind kind, void* data, int64_t size, DType dtype) {
  if (transport_) launch(kernels::Collective{transport_.get(), kind, data, size, dtype});
}

void Runtime::join() {
  if (std::exchange(side_lane_busy_, false)) order(Lane::side, Lane::main);
  held_aside_.clear();
  bytes_held_aside_ = 0;
}

Recording Runtime::record(const std::function<void()>& work) {
  forbid_capture("capturing another graph");
  trim();
  Recording recording{.pool = std::make_shared<Pool>(backend_, stats_)};
  recording_ = &recording;
  try {
    work();
    if (observer_) observer_(nullptr);
  } catch (...) {
    join();  // into the recording that is dropped, or the next would wait for its work
    join_network();
    recording_ = nullptr;
    throw;
  }
  recording_ = nullptr;
  return recording;
}

void Runtime::forbid_capture(std::string_view action) const {
  if (recording_) {
    throw Error{std::string{action} +
                " cannot be part of a Graph, whose replays never reach the host; do it outside"};
  }
}

void Runtime::begin_rehearsal() {
  rehearsing_ = true;
  backend_ = make_rehearsal_backend(backend_);
  pool_ = std::make_shared<Pool>(backend_, stats_);
}

Memory Runtime::allocate(int64_t bytes) {
  if (recording_) return allocate_from(*recording_->pool, bytes);
  return allocator_override_ ? allocator_override_(bytes) : allocate_from(*pool_, bytes);
}

Memory Runtime::allocate_from(Pool& pool, int64_t bytes) {
  if (Memory memory = pool.allocate(bytes)) return memory;
  trim();
  if (Memory memory = pool.allocate(bytes)) return memory;
  throw OutOfMemory{"out of memory on " + to_string(device_) + ": " + mebibytes(bytes) +
                    " more are needed, but " + mebibytes(backend_->free_bytes()) +
                    " are free, with " + mebibytes(stats_->reserved_bytes) +
                    " taken; try a smaller batch or model"};
}

Memory Runtime::upload_constant(const void* values, int64_t bytes) {
  Memory memory = allocate_from(*pool_, bytes);
  backend_->upload(memory.get(), values, bytes);
  return memory;
}

void Runtime::use(const Memory& memory, int64_t bytes) {
  if (recording_ && !recording_->pool->owns(memory.get())) recording_->borrowed.insert(memory);
  if (lane_ == Lane::side && held_aside_.insert(memory).second) bytes_held_aside_ += bytes;
}

void Runtime::override_allocator(std::function<Memory(int64_t)> allocator) {
  allocator_override_ = std::move(allocator);
}

void Runtime::upload(void* to, const void* from, int64_t bytes) {
  forbid_capture("copying values from the host");
  backend_->upload(to, from, bytes);
}

void Runtime::download(void* to, const void* from, int64_t bytes) {
  forbid_capture("reading values on the host");
  backend_->download(to, from, bytes);
  raise_bad_indices();
}

void Runtime::synchronize() {
  forbid_capture("waiting for the device");
  backend_->synchronize();
  raise_bad_indices();
}

kernels::BadIndex* Runtime::bad_index(IndexedOp op) const {
  return reinterpret_cast<kernels::BadIndex*>(bad_indices_.get()) + static_cast<int>(op);
}

void Runtime::raise_bad_indices() const {
  for (const IndexedOp op : {IndexedOp::embedding, IndexedOp::cross_entropy}) {
    const std::atomic_ref report{*bad_index(op)};
    const kernels::BadIndex bad = report.load();
    if (bad.index >= 0 && bad.index <= bad.largest_valid) continue;
    report.store({});
    throw InputError{kIndexNames[static_cast<int>(op)] + std::to_string(bad.index) +
                     " is outside the range 0 to " + std::to_string(bad.largest_valid)};
  }
}

kernels::RandomState* Runtime::random_state() const {
  return reinterpret_cast<kernels::RandomState*>(random_state_.get());
}

void Runtime::set_seed(uint64_t seed) {
  const kernels::RandomState state{.seed = seed, .draws = 0};
  upload(random_state(), &state, sizeof state);
}

void Runtime::note(std::string_view op, std::string_view implementation, std::string_view reason) {
  const bool known = std::ranges::any_of(implementations_, [&](const Implementation& noted) {
    return noted.op == op && noted.name == implementation && noted.reason == reason;
  });
  if (known) return;
  implementations_.push_back({std::string{op}, std::string{implementation}, std::string{reason}});
  if (!log_) return;
  const Implementation& added = implementations_.back();
  log_(reason.empty() ? LogLevel::info : LogLevel::warning, added.op + ": " + to_string(added));
}

Aside::Aside(const Context& context, bool enabled) : runtime_(runtime_of(context)) {
  if (!enabled || !runtime_.cuda_) return;
  if (runtime_.bytes_held_aside_ > kMostHeldAside) runtime_.join();
  runtime_.lane_ = Lane::side;
}

OnNetworkLane::OnNetworkLane(const Context& context) : runtime_(runtime_of(context)) {
  if (!runtime_.cuda_) return;
  runtime_.order(Lane::main, Lane::network);
  if (runtime_.side_lane_busy_) runtime_.order(Lane::side, Lane::network);
  runtime_.network_lane_busy_ = true;
  runtime_.lane_ = Lane::network;
}

}  // namespace hs
