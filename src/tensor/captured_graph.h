#pragma once

#include "src/tensor/context_state.h"

namespace hs {

/// The inside of a Graph. Capture has two phases. The work runs once while its launches are only
/// listed: that is when memory is allocated and plans are built. Then the back end compiles the
/// list.
class CapturedGraph {
 public:
  /// Graphs may share a `pool`, since they never run at once, as long as none `leaves_tensors`.
  CapturedGraph(Context context, std::shared_ptr<Pool> pool, const std::function<void()>& work);

  void replay() const;

  /// Whether a tensor that the work made outlived the capture. A replay of an earlier graph of the
  /// same pool could write over it.
  bool leaves_tensors() const { return leaves_tensors_; }

 private:
  Context context_;
  Recording recording_;
  Command compiled_;
  bool leaves_tensors_;
};

}  // namespace hs
