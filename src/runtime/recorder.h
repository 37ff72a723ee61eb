#pragma once

#include <optional>
#include <set>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "src/runtime/overwrite_log.h"
#include "src/runtime/pool.h"

namespace hs {

/// A stretch of a graph's commands that is replayed many times over, with the host in between.
struct Loop {
  /// Gets the stretch as one command.
  using Driver = std::function<void(const Command& body)>;

  int64_t begin;
  int64_t end;
  Driver driver;
};

/// What a graph gathers while its work is called.
struct Recording {
  /// Counts a context's captures, from 1.
  int64_t number = 0;
  std::shared_ptr<Pool> pool;

  std::vector<Command> commands;
  std::optional<Loop> loop;
  std::vector<Command> host_effects;
  /// What the commands need alive: the pool's segments, and tensors from before the capture.
  std::unordered_set<Memory> held;
  /// What a replay overwrites.
  std::set<ByteRange> written;
  /// The latest allocation of this capture at each address.
  std::unordered_map<const std::byte*, std::weak_ptr<std::byte>> allocations;
};

/// Decides whether work runs now, or is listed for a graph.
class Recorder {
 public:
  /// In a dry run, work is dropped.
  explicit Recorder(bool dry_run) : dry_run_(dry_run) {}

  /// Lists what `work` submits, with its memory taken from `pool`.
  Recording record(std::shared_ptr<Pool> pool, const std::function<void()>& work);

  /// Null unless a graph is being captured.
  Recording* recording() const { return recording_; }
  /// 0 unless a graph is being captured.
  int64_t capture_number() const { return recording_ ? recording_->number : 0; }
  /// Throws if a graph is being captured, which `action` cannot be part of.
  void forbid_capture(std::string_view action) const;

  template <class Work>
  void submit(Work work) {
    forbid_foreign_capture();
    if (dry_run_) return;
    if (recording_) {
      recording_->commands.emplace_back(std::move(work));
    } else {
      work();
    }
  }

  /// Runs `effect` now and, if a graph is being captured, before each of its replays: for host
  /// state that mirrors what the kernels do.
  void host_effect(Command effect);

  /// Calls `work` as if no graph were being captured: for state that a replay must not reset.
  void outside_capture(const std::function<void()>& work);

 private:
  void with_recording(Recording* recording, const std::function<void()>& work);
  void forbid_foreign_capture() const;

  bool dry_run_;
  Recording* recording_ = nullptr;
  int64_t captures_ = 0;
};

}  // namespace hs
