#include "src/optim/adam_engine.h"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <utility>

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

std::vector<kernels::Chunk> cut_into_chunks(const Parameters& parameters,
                                            const std::vector<int32_t>& active) {
  std::vector<kernels::Chunk> chunks;
  for (const int32_t index : active) {
    const int64_t offset = store_of(parameters).arenas().offsets[index];
    const int64_t size = kernels::round_up(parameters.all()[index].tensor.size(), 4);
    for (int64_t done = 0; done < size; done += kernels::kChunkSize) {
      const auto length = static_cast<int32_t>(std::min<int64_t>(kernels::kChunkSize, size - done));
      chunks.push_back({offset + done, length, index});
    }
  }
  return chunks;
}

}  // namespace

AdamEngine::Work::Work(const Parameters& parameters, std::vector<int32_t> active_parameters)
    : on_host(std::move(active_parameters)),
      active(DeviceArray<int32_t>::constant(parameters.context(), on_host)),
      chunks(DeviceArray<kernels::Chunk>::constant(parameters.context(),
                                                   cut_into_chunks(parameters, on_host))) {}

AdamEngine::AdamEngine(const Parameters& parameters, const AdamOptions& options)
    : parameters_(parameters),
      settings_(settings_of(options)),
      per_parameter_(DeviceArray<kernels::AdamParameter>::from(
          parameters.context(), resolve_groups(parameters, options))),
      state_(DeviceArray<kernels::AdamState>::of(parameters.context(),
                                                 {.base_lr = non_negative("lr", options.lr)})),
      report_(DeviceArray<kernels::GradientReport>::of(parameters.context(), {})),
      arenas_(&store_of(parameters).arenas()),
      first_moments_(Tensor::zeros(parameters.context(), arenas_->weights.shape())),
      second_moments_(Tensor::zeros(parameters.context(), arenas_->weights.shape())),
      work_(parameters, {}),
      fused_(parameters.context().kernels().adam == KernelChoice::fused) {
  const Context& context = parameters.context();
  runtime_of(context).note("adam", fused_ ? "fused" : "tensor by tensor",
                           fused_ ? "" : runtime_of(context).why_reference());
}

const AdamEngine::Work& AdamEngine::current_work() {
  std::vector<int32_t> active;
  for (int32_t i = 0; i < std::ssize(parameters_.all()); ++i) {
    const Tensor& parameter = parameters_.all()[i].tensor;
    if (parameter.requires_grad() && parameter.grad()) active.push_back(i);
  }
  if (active != work_.on_host) work_ = Work{parameters_, std::move(active)};
  return work_;
}

void AdamEngine::measure(const float* loss_scale, bool unscale_in_place) {
  launch(parameters_.context(), kernels::GradientNorm{.chunks = current_work().all_chunks(),
                                                      .gradients = data<float>(arenas_->gradients),
                                                      .loss_scale = loss_scale,
                                                      .unscale_in_place = unscale_in_place,
                                                      .report = report_.data()});
}

void AdamEngine::update(const float* loss_scale, bool skip_non_finite) {
  const TraceRange range{"optimizer"};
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
  if (fused_) {
    apply(work.all_chunks());
    return;
  }
  const kernels::Chunk* next = work.chunks.data();
  for (const int32_t index : work.on_host) {
    const int64_t count =
        kernels::ceil_div(parameters_.all()[index].tensor.size(), kernels::kChunkSize);
    apply({std::exchange(next, next + count), count});
  }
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
