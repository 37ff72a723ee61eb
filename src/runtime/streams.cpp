#include "src/runtime/streams.h"

namespace hs {
namespace {

// Past this, overlap is not worth the memory: kernels that large fill the GPU by themselves.
constexpr int64_t kMostHeldBytes = 128 << 20;

}  // namespace

void Streams::order(Stream first, Stream second) {
  recorder_.submit([gpu = gpu_, first, second] { gpu->order(first, second); });
}

void Streams::prepare_launch() {
  if (current() != Stream::side) return;
  side_busy_ = true;
  order(Stream::main, Stream::side);
}

void Streams::hold(const Memory& memory, int64_t bytes) {
  if (on_side_stream() && held_.insert(memory).second) held_bytes_ += bytes;
}

void Streams::join_side() {
  if (std::exchange(side_busy_, false)) order(Stream::side, Stream::main);
  held_.clear();
  held_bytes_ = 0;
}

void Streams::join_transfers() {
  if (std::exchange(transfer_busy_, false)) order(Stream::transfer, Stream::main);
}

SideStream::SideStream(Streams& streams, bool enabled) : streams_(streams) {
  if (!enabled || !streams.gpu_) return;
  if (streams.held_bytes_ > kMostHeldBytes) streams.join_side();
  streams.requested_ = Stream::side;
}

TransferStream::TransferStream(Streams& streams) : streams_(streams) {
  if (!streams.gpu_) return;
  streams.order(Stream::main, Stream::transfer);
  if (streams.side_busy_) streams.order(Stream::side, Stream::transfer);
  streams.transfer_busy_ = true;
  streams.requested_ = Stream::transfer;
}

}  // namespace hs
