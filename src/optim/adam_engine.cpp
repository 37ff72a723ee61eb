#include "src/optim/adam_engine.h"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <utility>

#include "halfstep/autograd.h"
#include "src/tensor/require.h"
#include "src/tensor/storage.h"

namespace hs {
namespace {

constexpr const char* kName = "FusedAdam";

float non_negative(const char* name, float value) {
  require(std::isfinite(value) && value >= 0, kName, name, " is ", value,
          ", but must be at least 0");
  return value;
}

kernels::Decay decay_of(const Schedule& schedule) {
  if (schedule.kind == Schedule::Kind::constant) return kernels::Decay::none;
  require(schedule.total_steps > 0, kName, "a cosine or linear schedule needs total_steps");
  return schedule.kind == Schedule::Kind::cosine ? kernels::Decay::cosine : kernels::Decay::linear;
}

kernels::AdamSettings settings_of(const AdamOptions& options) {
  for (const float beta : options.betas) {
    require(beta >= 0 && beta < 1, kName, "a beta is ", beta,
            ", but must be at least 0 and under 1");
  }
  require(options.eps > 0, kName, "eps is ", options.eps, ", but must be positive");
  require(options.schedule.warmup_steps >= 0, kName, "warmup_steps must be at least 0");
  return {.beta1 = options.betas[0],
          .beta2 = options.betas[1],
          .eps = options.eps,
          .clip_norm = non_negative("clip_norm", options.clip_norm),
          .decoupled = options.mode == AdamMode::adamw,
          .bias_correction = options.bias_correction,
          .decay = decay_of(options.schedule),
          .warmup_steps = options.schedule.warmup_steps,
          .total_steps = options.schedule.total_steps,
          .min_lr = non_negative("min_lr", options.schedule.min_lr)};
}

std::vector<kernels::AdamParameter> resolve_groups(const Parameters& parameters,
                                                   const AdamOptions& options) {
  const auto settings = [&](size_t index, const ParameterGroup& group) {
    const bool decays = options.decay == DecayOn::all || parameters.all()[index].tensor.rank() >= 2;
    const float weight_decay = group.weight_decay.value_or(decays ? options.weight_decay : 0);
    return kernels::AdamParameter{.lr_scale = non_negative("lr_scale", group.lr_scale),
                                  .weight_decay = non_negative("weight_decay", weight_decay)};
  };
  std::vector<kernels::AdamParameter> resolved(parameters.all().size());
  for (size_t i = 0; i < resolved.size(); ++i) resolved[i] = settings(i, {});
  for (const ParameterGroup& group : std::views::reverse(options.groups)) {
    for (const std::string& prefix : group.prefixes) {
      for (const size_t i : store_of(parameters).select(prefix)) resolved[i] = settings(i, group);
    }
  }
  return resolved;
}

Partition partition_of(const Parameters& parameters, const ParallelOptions& options) {
  require(options.gradient_dtype == DType::fp32 || options.gradient_dtype == DType::bf16, kName,
          "gradient_dtype is ", options.gradient_dtype, ", but must be fp32 or bf16");
  require(options.bucket_bytes > 0 && options.bucket_bytes <= int64_t{4} << 30, kName,
          "bucket_bytes is ", options.bucket_bytes, ", but must be from 1 to 4 GiB");
  const Ranks owners = options.shard_optimizer ? parameters.context().ranks() : Ranks{};
  return {store_of(parameters).arenas().weights.size(), kernels::ceil_div(options.bucket_bytes, 4),
          owners.rank(), owners.count()};
}

}  // namespace

AdamEngine::Work::Work(const Context& context, std::vector<int32_t> active_parameters,
                       std::vector<kernels::Chunk> their_chunks)
    : on_host(std::move(active_parameters)),
      chunks_on_host(std::move(their_chunks)),
      active(DeviceArray<int32_t>::constant(context, on_host)),
      chunks(DeviceArray<kernels::Chunk>::constant(context, chunks_on_host)) {}

AdamEngine::AdamEngine(const Parameters& parameters, const AdamOptions& options)
    : parameters_(parameters),
      settings_(settings_of(options)),
      per_parameter_(DeviceArray<kernels::AdamParameter>::from(
          parameters.context(), resolve_groups(parameters, options))),
      state_(DeviceArray<kernels::AdamState>::of(parameters.context(),
                                                 {.base_lr = non_negative("lr", options.lr)})),
      report_(DeviceArray<kernels::GradientReport>::of(parameters.context(), {})),
      arenas_(&store_of(parameters).arenas()),
      partition_(partition_of(parameters, options.parallel)),
      first_moments_(Tensor::zeros(parameters.context(), {partition_.owned_size()})),
      second_moments_(Tensor::zeros(parameters.context(), {partition_.owned_size()})),
      work_(parameters.context(), {}, {}),
      fused_(parameters.context().kernels().adam == KernelChoice::fused) {
  const Context& context = parameters.context();
  runtime_of(context).note("adam", fused_ ? "fused" : "tensor by tensor",
                           fused_ ? "" : runtime_of(context).why_reference());
  if (runtime_of(context).has_network())
    exchange_.emplace(parameters, options.parallel, partition_);
}

void AdamEngine::last_backward(const Tensor& loss, const Tensor& gradient) {
  exchange_ ? exchange_->backward_and_sum(loss, gradient) : backward(loss, gradient);
  combined_ = true;
}

std::vector<kernels::Chunk> AdamEngine::cut_into_chunks(const std::vector<int32_t>& active) const {
  std::vector<kernels::Chunk> chunks;
  for (const int32_t index : active) {
    const int64_t size = kernels::round_up(parameters_.all()[index].tensor.size(), 4);
    for (const Partition::Piece& piece : partition_.owned_of({arenas_->offsets[index], size})) {
      for (int64_t done = 0; done < piece.size; done += kernels::kChunkSize) {
        const int64_t length = std::min<int64_t>(kernels::kChunkSize, piece.size - done);
        chunks.push_back(
            {piece.begin + done, piece.moments + done, static_cast<int32_t>(length), index});
      }
    }
  }
  return chunks;
}

void AdamEngine::combine_gradients() {
  if (exchange_ && !std::exchange(combined_, true)) exchange_->average();
}

const AdamEngine::Work& AdamEngine::current_work() {
  std::vector<int32_t> active;
  for (int32_t i = 0; i < std::ssize(parameters_.all()); ++i) {
    const Tensor& parameter = parameters_.all()[i].tensor;
    if (parameter.requires_grad() && parameter.grad()) active.push_back(i);
  }
  if (active != work_.on_host) work_ = Work{parameters_.context(), active, cut_into_chunks(active)};
  return work_;
}

void AdamEngine::measure(const float* loss_scale, bool unscale_in_place) {
  combine_gradients();
  launch(parameters_.context(), kernels::GradientNorm{.chunks = current_work().all_chunks(),
                                                      .gradients = data<float>(arenas_->gradients),
                                                      .loss_scale = loss_scale,
                                                      .unscale_in_place = unscale_in_place,
                                                      .report = report_.data()});
  if (exchange_) exchange_->merge(report_);
}

void AdamEngine::update(const float* loss_scale, bool skip_non_finite) {
  const TraceRange range{"optimizer"};
  combine_gradients();
  const Work& work = current_work();
  launch(parameters_.context(),
         kernels::AdamFactors{.settings = settings_,
                              .state = state_.data(),
                              .parameters = per_parameter_.data(),
                              .active = work.active.data(),
                              .active_count = static_cast<int32_t>(work.active.count()),
                              .report = report_.data(),
                              .skip_non_finite = skip_non_finite,
                              .loss_scale = loss_scale});
  const std::vector<kernels::Chunk>& chunks = work.chunks_on_host;
  for (auto first = chunks.begin(); first != chunks.end();) {
    const auto end = fused_ ? chunks.end()
                            : std::ranges::upper_bound(first, chunks.end(), first->parameter, {},
                                                       &kernels::Chunk::parameter);
    apply({work.chunks.data() + (first - chunks.begin()), end - first});
    first = end;
  }
  if (exchange_) exchange_->share_weights();
  end_step();
}

void AdamEngine::apply(kernels::Chunks chunks) {
  const bool has_masters = arenas_->weights.dtype() == DType::fp32;
  launch(parameters_.context(),
         kernels::AdamUpdate{.settings = settings_,
                             .state = state_.data(),
                             .parameters = per_parameter_.data(),
                             .chunks = chunks,
                             .gradients = data<float>(arenas_->gradients),
                             .first_moments = data<float>(first_moments_),
                             .second_moments = data<float>(second_moments_),
                             .masters = has_masters ? data<float>(arenas_->weights) : nullptr,
                             .halves = out(has_masters ? arenas_->shadows : arenas_->weights)});
}

void AdamEngine::set_lr(float lr) {
  non_negative("lr", lr);
  runtime_of(parameters_.context()).upload(&state_.data()->base_lr, &lr, sizeof lr);
}

}  // namespace hs
