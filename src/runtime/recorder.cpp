#include "src/runtime/recorder.h"

#include "halfstep/error.h"
#include "src/base/scoped_value.h"

namespace hs {
namespace {

/// The one that is capturing on this thread, if any.
thread_local const Recorder* capturing = nullptr;

}  // namespace

Recording Recorder::record(std::shared_ptr<Pool> pool, const std::function<void()>& work) {
  forbid_capture("capturing another graph");
  Recording recording{.number = ++captures_, .pool = std::move(pool)};
  with_recording(&recording, work);
  return recording;
}

void Recorder::outside_capture(const std::function<void()>& work) { with_recording(nullptr, work); }

void Recorder::with_recording(Recording* recording, const std::function<void()>& work) {
  const ScopedValue own{recording_, recording};
  const ScopedValue<const Recorder*> of_thread{capturing, recording ? this : nullptr};
  work();
}

void Recorder::forbid_capture(std::string_view action) const {
  forbid_foreign_capture();
  if (recording_) {
    throw Error{std::string{action} +
                " cannot be part of a Graph, whose replays never reach the host; do it outside"};
  }
}

void Recorder::forbid_foreign_capture() const {
  if (capturing && capturing != this) {
    throw InputError{
        "Graph: the work uses another context than the graph's, so it would run once and never be "
        "replayed; give each context a graph of its own"};
  }
}

void Recorder::host_effect(Command effect) {
  forbid_foreign_capture();
  effect();
  if (recording_) recording_->host_effects.push_back(std::move(effect));
}

}  // namespace hs
