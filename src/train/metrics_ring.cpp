#include "src/train/metrics_ring.h"

#include <utility>

namespace hs {

MetricsRing::MetricsRing(const Context& context, std::function<void(const StepMetrics&)> on_step)
    : on_step_(std::move(on_step)),
      memory_(state_of(context).backend->allocate_mapped(kCapacity * sizeof(kernels::StepRecord))) {
  for (auto& fence : fences_) fence = state_of(context).backend->make_fence();
}

void MetricsRing::make_room() {
  if (started_ - latest_.step == kCapacity) deliver_next();
  while (latest_.step < started_ && next_fence().reached()) deliver_next();
}

void MetricsRing::note_started() { fences_[started_++ % kCapacity]->set(); }

void MetricsRing::drain() {
  while (latest_.step < started_) deliver_next();
}

void MetricsRing::restart_after(int64_t steps) {
  started_ = steps;
  latest_ = {.step = steps};
  latest_finished_ns_ = 0;
}

void MetricsRing::deliver_next() {
  next_fence().wait();
  const kernels::StepRecord record = records()[latest_.step % kCapacity];
  const int64_t before_ns = std::exchange(latest_finished_ns_, record.finished_ns);
  latest_ = {
      .step = latest_.step + 1,
      .loss = record.loss,
      .lr = record.lr,
      .grad_norm = record.grad_norm,
      .loss_scale = record.loss_scale,
      .skipped = record.skipped != 0,
      .seconds = before_ns == 0 ? 0 : static_cast<double>(record.finished_ns - before_ns) * 1e-9};
  if (on_step_) on_step_(latest_);
}

}  // namespace hs
