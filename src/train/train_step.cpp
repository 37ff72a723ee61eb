#include "halfstep/train_step.h"

#include <utility>

#include "halfstep/autocast.h"
#include "halfstep/autograd.h"
#include "halfstep/graph.h"
#include "halfstep/ops.h"
#include "kernels/copy.h"
#include "kernels/target_shares.h"
#include "src/amp/loss_scaler.h"
#include "src/tensor/require.h"
#include "src/tensor/storage.h"
#include "src/train/metrics_ring.h"
#include "src/train/step_state.h"

namespace hs {
namespace {

bool alike(const Tensor& a, const Tensor& b) {
  return a && b ? a.shape() == b.shape() && a.dtype() == b.dtype() : !a && !b;
}

Tensor room_for(const Tensor& tensor) {
  return tensor ? uninitialized(tensor.context(), tensor.shape(), tensor.dtype()) : Tensor{};
}

std::vector<bool> trainable(const Parameters& parameters) {
  std::vector<bool> flags;
  for (const NamedTensor& parameter : parameters.all()) {
    flags.push_back(parameter.tensor.requires_grad());
  }
  return flags;
}

/// A step's graph, the tensors that it reads its batch from, and what it was captured for.
struct Captured {
  Batch batch;
  std::vector<bool> trainable;
  Graph graph;
};

}  // namespace

class TrainStep::State {
 public:
  State(const FusedAdam& adam, LossFunction loss, TrainStepOptions options)
      : adam_(engine_of(adam)),
        context_(adam.parameters().context()),
        loss_(std::move(loss)),
        micro_batches_(options.micro_batches),
        ignored_target_(options.ignored_target),
        scaler_(context_,
                options.scaler.value_or(GradScalerOptions::for_amp(adam.parameters().amp()))),
        metrics_(context_, std::move(options.on_step)) {
    require(micro_batches_ > 0, "TrainStep", "micro_batches must be at least 1");
    Runtime& runtime = runtime_of(context_);
    if (context_.kernels().graph) {
      runtime.note("step",
                   context_.device().is_cuda() ? "one replayed CUDA graph" : "one replayed graph");
    } else {
      runtime.note("step", "eager", runtime.why_reference());
    }
  }

  GradScaler& scaler() { return scaler_; }

  void start(const Batch& batch) {
    runtime_of(context_).forbid_capture("a TrainStep");
    const TraceRange range{"step"};
    try {
      together(context_.ranks(), [&] {
        metrics_.make_room();
        inside_of(scaler_).raise_failure();
      });
    } catch (const Divergence&) {
      metrics_.drain();  // so that the log shows the step that failed
      throw;
    }
    context_.kernels().graph ? replay(batch) : launch_step(batch);
    metrics_.note_started();
  }

  StepMetrics finish() {
    metrics_.drain();
    inside_of(scaler_).raise_failure();
    return metrics_.latest();
  }

  void save(const std::filesystem::path& path) {
    together(context_.ranks(), [&] { finish(); });
    save_step_state(path, *adam_, inside_of(scaler_));
  }

  void load(const std::filesystem::path& path) {
    together(context_.ranks(), [&] {
      finish();
      metrics_.restart_after(load_step_state(path, *adam_, inside_of(scaler_)));
    });
  }

 private:
  Tensor forward(const Batch& batch) const {
    const TraceRange range{"forward"};
    const Autocast autocast{context_, adam_->parameters().amp()};
    const Tensor loss = loss_(batch);
    require(loss && loss.size() == 1, "TrainStep", "the loss function must return one element");
    return cast(reshape(loss, {}), DType::fp32);
  }

  /// Room for a number from each micro-batch of each rank.
  Tensor room_for_parts() const {
    return uninitialized(context_, {context_.ranks().count() * micro_batches_}, DType::fp32);
  }

  Tensor own_of(const Tensor& parts) const {
    return view_of(parts, {micro_batches_}, context_.ranks().rank() * micro_batches_);
  }

  /// Each part's weight in the loss. They are found on the device, so a replay follows them.
  Tensor shares_of(const Batch& batch) const {
    Tensor shares = room_for_parts();
    const Tensor& targets = batch.targets;
    if (targets && targets.dtype() == DType::int32) {
      launch(context_, kernels::CountTargets{data<int32_t>(targets), micro_batches_,
                                             targets.size() / micro_batches_, ignored_target_,
                                             data<float>(own_of(shares))});
    } else {
      const int64_t rows = batch.inputs && batch.inputs.rank() > 0 ? batch.inputs.dim(0) : 1;
      launch(context_,
             kernels::Fill{out(own_of(shares)), micro_batches_, static_cast<float>(rows)});
    }
    exchange(kernels::Collective::Kind::all_gather, shares);
    launch(context_, kernels::CountsToShares{data<float>(shares), shares.size()});
    return shares;
  }

  Tensor part_of(const Tensor& tensor, int64_t index) const {
    if (!tensor || micro_batches_ == 1) return tensor;
    require(tensor.rank() > 0 && tensor.dim(0) % micro_batches_ == 0, "TrainStep",
            "a batch of shape ", tensor.shape(), " does not divide into ", micro_batches_,
            " micro-batches");
    const int64_t rows = tensor.dim(0) / micro_batches_;
    return slice(tensor, index * rows, (index + 1) * rows);
  }

  /// Returns the loss of the whole batch.
  Tensor find_gradients(const Batch& batch, const Tensor& scale) const {
    if (micro_batches_ == 1 && !runtime_of(context_).has_network()) {
      Tensor loss = forward(batch);
      backward(loss, scale);
      return loss;
    }
    const Tensor shares = shares_of(batch);
    const Tensor scales = mul(own_of(shares), scale);
    const Tensor losses = room_for_parts();
    for (int64_t i = 0; i < micro_batches_; ++i) {
      const Tensor loss = forward({part_of(batch.inputs, i), part_of(batch.targets, i)});
      view_of(own_of(losses), {}, i).copy_from(loss);
      const Tensor weight = view_of(scales, {}, i);
      i + 1 < micro_batches_ ? backward(loss, weight) : adam_->last_backward(loss, weight);
    }
    exchange(kernels::Collective::Kind::all_gather, losses);
    return sum(mul(losses, shares));
  }

  void launch_step(const Batch& batch) {
    LossScaler& scaler = inside_of(scaler_);
    adam_->parameters().zero_grad();
    const Tensor loss = find_gradients(batch, scaler.scale_tensor());
    scaler.step(adam_);
    scaler.update();
    launch(context_, kernels::RecordStep{.loss = data<float>(loss),
                                         .adam = adam_->state().data(),
                                         .gradients = adam_->report().data(),
                                         .loss_scale = scaler.state().data(),
                                         .ring = metrics_.records(),
                                         .capacity = MetricsRing::kCapacity});
  }

  const Captured& captured_for(const Batch& batch) {
    std::vector<bool> flags = trainable(adam_->parameters());
    const bool fits = captured_ && alike(captured_->batch.inputs, batch.inputs) &&
                      alike(captured_->batch.targets, batch.targets) &&
                      captured_->trainable == flags;
    // NCCL needs all ranks to replay graphs that they captured together.
    if (!on_any_rank(context_.ranks(), !fits) && captured_) return *captured_;
    captured_.reset();
    const Batch fixed{room_for(batch.inputs), room_for(batch.targets)};
    return captured_.emplace(
        Captured{fixed, std::move(flags), Graph{context_, [&] { launch_step(fixed); }}});
  }

  void replay(const Batch& batch) {
    const Captured& captured = captured_for(batch);
    if (batch.inputs) captured.batch.inputs.copy_from(batch.inputs);
    if (batch.targets) captured.batch.targets.copy_from(batch.targets);
    captured.graph.replay();
  }

  std::shared_ptr<AdamEngine> adam_;
  Context context_;
  LossFunction loss_;
  int64_t micro_batches_;
  int32_t ignored_target_;
  GradScaler scaler_;
  MetricsRing metrics_;
  std::optional<Captured> captured_;
};

TrainStep::TrainStep(const FusedAdam& adam, LossFunction loss, TrainStepOptions options)
    : state_(std::make_unique<State>(adam, std::move(loss), std::move(options))) {}

TrainStep::TrainStep(TrainStep&& other) noexcept = default;
TrainStep& TrainStep::operator=(TrainStep&& other) noexcept = default;
TrainStep::~TrainStep() = default;

void TrainStep::operator()(const Batch& batch) { state_->start(batch); }

StepMetrics TrainStep::finish() { return state_->finish(); }

GradScaler& TrainStep::scaler() { return state_->scaler(); }

void TrainStep::save_state(const std::filesystem::path& path) { state_->save(path); }

void TrainStep::load_state(const std::filesystem::path& path) { state_->load(path); }

}  // namespace hs
