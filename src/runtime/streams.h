#pragma once

#include <unordered_set>

#include "src/runtime/recorder.h"

namespace hs {

/// Which of a GPU's streams the next kernel runs on, and how they wait for each other. On the CPU
/// there is only the main one.
class Streams {
 public:
  /// `gpu` is null on the CPU.
  Streams(CudaBackend* gpu, Recorder& recorder) : gpu_(gpu), recorder_(recorder) {}

  Stream current() const { return serialized_ ? Stream::main : requested_; }
  bool on_side_stream() const { return requested_ == Stream::side; }
  /// Puts all kernels on the main stream, so that each can be timed by itself.
  void serialize(bool serialized) { serialized_ = serialized; }

  /// Called before each launch. A kernel on the side stream waits for all before it on the main.
  void prepare_launch();
  /// The allocator reuses memory in the main stream's order, so the side stream holds on to its
  /// own.
  void hold(const Memory& memory, int64_t bytes);

  /// These make the main stream wait for one of the others.
  void join_side();
  void join_transfers();

 private:
  friend class SideStream;
  friend class TransferStream;

  void order(Stream first, Stream second);

  CudaBackend* gpu_;
  Recorder& recorder_;
  Stream requested_ = Stream::main;
  bool serialized_ = false;
  bool side_busy_ = false;
  bool transfer_busy_ = false;
  std::unordered_set<Memory> held_;
  int64_t held_bytes_ = 0;
};

/// While one exists, a GPU runs kernels beside the main stream, after all that was launched before.
/// Their results are ready, and their operands are let go, at the next `Streams::join_side`.
class SideStream {
 public:
  explicit SideStream(Streams& streams, bool enabled = true);
  SideStream(const SideStream&) = delete;
  SideStream& operator=(const SideStream&) = delete;
  ~SideStream() { streams_.requested_ = Stream::main; }

 private:
  Streams& streams_;
};

/// While one exists, a GPU runs kernels on its transfer stream, after all that was launched before
/// on the other two. Their operands must live until the next `Streams::join_transfers`.
class TransferStream {
 public:
  explicit TransferStream(Streams& streams);
  TransferStream(const TransferStream&) = delete;
  TransferStream& operator=(const TransferStream&) = delete;
  ~TransferStream() { streams_.requested_ = Stream::main; }

 private:
  Streams& streams_;
};

}  // namespace hs
