#include "run/training/forward_passes.h"

#include "halfstep/error.h"
#include "src/tensor/batch_layout.h"
#include "src/tensor/storage.h"

namespace hs {
namespace {

/// More shapes than batches of records come in.
constexpr int64_t kMostForwardGraphs = 512;

}  // namespace

ForwardPasses::ForwardPasses(const Context& context, std::string name, Function function,
                             bool may_capture)
    : context_(context), name_(std::move(name)), function_(std::move(function)) {
  if (!may_capture || !context.kernels().graph) return;
  graphs_.emplace(context, Ranks{}, kMostForwardGraphs,
                  [this](const Batch& batch) { capture(batch); });
}

void ForwardPasses::capture(const Batch& batch) {
  const Tensor found = function_(batch);
  Tensor& result = results_[layout_of(batch)];
  state_of(context_).recorder.outside_capture(
      [&] { result = uninitialized(context_, found.shape(), found.dtype()); });
  result.copy_from(found);
}

Tensor ForwardPasses::operator()(const Batch& batch) {
  if (!graphs_) return function_(batch);
  try {
    graphs_->run(batch);
  } catch (const Error& error) {
    graphs_.reset();
    Tensor result = function_(batch);  // it throws again, unless capturing was the cause
    if (context_.device().is_cuda()) state_of(context_).log.note(name_, "eager", error.what());
    return result;
  }
  const Tensor& result = results_.at(layout_of(batch));
  Tensor copy = uninitialized(context_, result.shape(), result.dtype());
  copy.copy_from(result);
  return copy;
}

}  // namespace hs
