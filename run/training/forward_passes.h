#pragma once

#include <map>

#include "src/train/graph_cache.h"

namespace hs {

/// Runs a function of a batch on one batch after another, from a graph for each shape, and does not
/// wait for the device. A function that cannot be captured, since it reads values on the host, is
/// called for each batch.
class ForwardPasses {
 public:
  using Function = std::function<Tensor(const Batch&)>;

  /// `name` is for the log. The caller keeps any Inference and Autocast in force.
  ForwardPasses(const Context& context, std::string name, Function function,
                bool may_capture = true);
  ForwardPasses(const ForwardPasses&) = delete;
  ForwardPasses& operator=(const ForwardPasses&) = delete;

  /// The function's result, which later batches leave alone.
  Tensor operator()(const Batch& batch);

 private:
  void capture(const Batch& batch);

  Context context_;
  std::string name_;
  Function function_;
  /// What the graph of each layout writes. They lie outside the memory that the graphs share.
  std::map<std::string, Tensor> results_;
  std::optional<GraphCache> graphs_;
};

}  // namespace hs
