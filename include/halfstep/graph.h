#pragma once

#include <functional>
#include <memory>

#include "halfstep/context.h"

namespace hs {
class CapturedGraph;
}  // namespace hs

namespace [[gnu::visibility("default")]] hs {

/// Work that is recorded once and replayed: a CUDA graph on a GPU, a list of calls on the CPU.
///
/// A replay reads and writes the same tensors as the recording, so new inputs go in with
/// `Tensor::copy_from`. Host values and branches are frozen. Random numbers, the learning rate and
/// the loss scale are not, since they live on the device. The graph keeps all that it uses alive.
class Graph {
 public:
  /// Calls `work` once and records its kernels without running them; no warm-up is needed. Moving
  /// data between the host and the device inside `work` throws, and so does using another context.
  Graph(const Context& context, const std::function<void()>& work);
  Graph(Graph&& other) noexcept;
  Graph& operator=(Graph&& other) noexcept;
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph();

  /// Starts the work, and on a GPU does not wait for it.
  void replay() const;

 private:
  std::unique_ptr<CapturedGraph> captured_;
};

}  // namespace hs
