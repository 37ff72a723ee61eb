#pragma once

namespace hs {

/// An NVTX range, for profilers, while one exists. Without a profiler it costs next to nothing.
class TraceRange {
 public:
  explicit TraceRange(const char* name);
  TraceRange(const TraceRange&) = delete;
  TraceRange& operator=(const TraceRange&) = delete;
  ~TraceRange();
};

}  // namespace hs
