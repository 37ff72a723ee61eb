#include "halfstep/train_step.h"

#include "halfstep/autocast.h"
#include "src/amp/loss_scaler.h"
#include "src/base/require.h"
#include "src/distributed/agreement.h"
#include "src/tensor/storage.h"
#include "src/train/graph_cache.h"
#include "src/train/metrics_ring.h"
#include "src/train/micro_batches.h"
#include "src/train/step_state.h"

namespace hs {
namespace {

/// A letter for each parameter. A graph leaves out those that were frozen when it was captured.
std::string frozen_pattern(const Parameters& parameters) {
  std::string pattern;
  for (const auto& [name, weight] : parameters.all()) pattern += weight.requires_grad() ? 't' : 'f';
  return pattern;
}

}  // namespace

class StepRunner {
 public:
  StepRunner(const Optimizer& optimizer, LossFunction loss, TrainStepOptions options)
      : optimizer_(OptimizerEngine::of(optimizer)),
        context_(optimizer.parameters().context()),
        loss_(std::move(loss)),
        micro_batches_(context_, options.micro_batches, options.ignored_target),
        scaler_(context_,
                options.scaler.value_or(GradScalerOptions::for_amp(optimizer.parameters().amp()))),
        metrics_(context_, std::move(options.on_step)),
        graphs_(context_, context_.ranks(), options.max_graphs,
                [this](const Batch& batch) { launch_step(batch); }) {
    require(options.max_graphs > 0, "TrainStep", "max_graphs must be at least 1");
    ContextState& state = state_of(context_);
    ParameterStore::of(optimizer.parameters())
        .set_accumulates(options.accumulates || options.micro_batches > 1 ||
                         context_.ranks().count() > 1 || state.communicator.has_network());
    optimizer_->allocate_state();
    if (context_.kernels().graph) {
      state.log.note(
          "step", context_.device().is_cuda() ? "one replayed CUDA graph" : "one replayed graph");
    } else {
      state.log.note("step", "eager", state.why_reference);
    }
  }
  StepRunner(const StepRunner&) = delete;
  StepRunner& operator=(const StepRunner&) = delete;

  ~StepRunner() {
    if (!metrics_.has_pending()) return;
    try {
      finish();
    } catch (const std::exception& error) {
      state_of(context_).log.warn(std::string{"a TrainStep ended with an error: "} + error.what());
    }
  }

  GradScaler& scaler() { return scaler_; }

  void start(const Batch& batch) {
    state_of(context_).recorder.forbid_capture("a TrainStep");
    const TraceRange range{"step"};
    try {
      run_collectively(context_.ranks(), [&] {
        metrics_.make_room();
        loss_scaler().raise_failure();
      });
    } catch (const Divergence&) {
      metrics_.drain();  // so that the log shows the step that failed
      throw;
    }
    if (context_.kernels().graph) {
      flops_ = graphs_.run(batch, frozen_pattern(optimizer_->parameters()));
    } else {
      const double flops_before = state_of(context_).executor.flops();
      launch_step(batch);
      flops_ = state_of(context_).executor.flops() - flops_before;
    }
    metrics_.note_started();
  }

  StepMetrics finish() {
    metrics_.drain();
    loss_scaler().raise_failure();
    return metrics_.latest();
  }

  void save(const std::filesystem::path& path) {
    run_collectively(context_.ranks(), [&] { finish(); });
    save_step_state(path, *optimizer_, loss_scaler());
  }

  void load(const std::filesystem::path& path) {
    run_collectively(context_.ranks(), [&] {
      finish();
      metrics_.restart_after(load_step_state(path, *optimizer_, loss_scaler()));
    });
  }

 private:
  friend struct TrainStepParts;

  LossScaler& loss_scaler() const { return LossScaler::of(scaler_); }

  Tensor forward(const Batch& batch) const {
    const TraceRange range{"forward"};
    const Autocast autocast{context_, optimizer_->parameters().amp()};
    const Tensor loss = loss_(batch);
    require(loss && loss.size() == 1, "TrainStep", "the loss function must return one element");
    return cast(reshape(loss, {}), DType::fp32);
  }

  void launch_step(const Batch& batch) {
    LossScaler& scaler = loss_scaler();
    optimizer_->parameters().zero_grad();
    const Tensor loss = micro_batches_.find_gradients(
        batch, [this](const Batch& part) { return forward(part); }, scaler.scale_tensor(),
        *optimizer_);
    require(!optimizer_->active_parameters().empty(), "TrainStep",
            "the loss depends on none of the optimizer's parameters that are not frozen; is the "
            "optimizer that of another model?");
    scaler.note_scaled_backward();
    scaler.step(optimizer_);
    scaler.update();
    launch(context_, kernels::RecordStep{.loss = data<float>(loss),
                                         .optimizer = optimizer_->step().optimizer.data(),
                                         .gradients = optimizer_->report().data(),
                                         .loss_scale = scaler.state().data(),
                                         .ring = metrics_.records(),
                                         .capacity = MetricsRing::kCapacity});
  }

  std::shared_ptr<OptimizerEngine> optimizer_;
  Context context_;
  LossFunction loss_;
  MicroBatches micro_batches_;
  GradScaler scaler_;
  MetricsRing metrics_;
  GraphCache graphs_;
  double flops_ = 0;  // of the last step
};

TrainStep::TrainStep(const Optimizer& optimizer, LossFunction loss, TrainStepOptions options)
    : runner_(std::make_unique<StepRunner>(optimizer, std::move(loss), std::move(options))) {}

TrainStep::TrainStep(TrainStep&& other) noexcept = default;
TrainStep& TrainStep::operator=(TrainStep&& other) noexcept = default;
TrainStep::~TrainStep() = default;

void TrainStep::operator()(const Batch& batch) { runner_->start(batch); }

StepMetrics TrainStep::finish() { return runner_->finish(); }

GradScaler& TrainStep::scaler() { return runner_->scaler(); }

void TrainStep::save_state(const std::filesystem::path& path) { runner_->save(path); }

void TrainStep::load_state(const std::filesystem::path& path) { runner_->load(path); }

StepState TrainStepParts::state(const TrainStep& step, HostCopies* copies) {
  return step_state_of(*step.runner_->optimizer_, step.runner_->loss_scaler(), copies);
}

int64_t TrainStepParts::state_bytes(const TrainStep& step) {
  int64_t bytes = 0;
  for (const StateTensor& state : step.runner_->optimizer_->state_tensors()) {
    bytes += HostCopies::bytes_for(state.shape, DType::fp32);
  }
  return bytes;
}

double TrainStepParts::flops(const TrainStep& step) { return step.runner_->flops_; }

void TrainStepParts::check_between_micro_batches(const TrainStep& step, Command check) {
  step.runner_->micro_batches_.check_between_parts(std::move(check));
}

}  // namespace hs
