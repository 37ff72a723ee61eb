#include "src/optim/engine.h"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <set>

#include "halfstep/autograd.h"
#include "src/autograd/tape.h"
#include "src/base/require.h"
#include "src/tensor/storage.h"

namespace hs {
namespace {

constexpr const char* kName = "Optimizer";

float non_negative(const char* name, float value) {
  require(std::isfinite(value) && value >= 0, kName, name, " is ", value,
          ", but must be at least 0");
  return value;
}

kernels::Decay decay_of(const Schedule& schedule) {
  if (schedule.kind == Schedule::Kind::constant) return kernels::Decay::none;
  require(schedule.total_steps > 0, kName, "a schedule that decays needs total_steps");
  return schedule.kind == Schedule::Kind::cosine ? kernels::Decay::cosine : kernels::Decay::linear;
}

kernels::StepSettings settings_of(const OptimizerOptions& options) {
  require(options.schedule.warmup_steps >= 0, kName, "warmup_steps must be at least 0");
  require(options.schedule.decay_steps >= 0, kName, "decay_steps must be at least 0");
  return {.clip_norm = non_negative("clip_norm", options.clip_norm),
          .decay = decay_of(options.schedule),
          .warmup_steps = options.schedule.warmup_steps,
          .decay_start = options.schedule.decay_start(),
          .total_steps = options.schedule.total_steps,
          .min_lr = non_negative("min_lr", options.schedule.min_lr)};
}

ParallelOptions checked(const ParallelOptions& options) {
  require(options.gradient_dtype == DType::fp32 || options.gradient_dtype == DType::bf16, kName,
          "gradient_dtype is ", options.gradient_dtype, ", but must be fp32 or bf16");
  require(options.bucket_bytes > 0 && options.bucket_bytes <= int64_t{4} << 30, kName,
          "bucket_bytes is ", options.bucket_bytes, ", but must be from 1 to 4 GiB");
  return options;
}

/// For each parameter, the first group that selects it, or else one with the defaults.
std::vector<const ParameterGroup*> groups_of(const Parameters& parameters,
                                             const OptimizerOptions& options) {
  static const ParameterGroup defaults;
  std::vector groups(parameters.all().size(), &defaults);
  for (const ParameterGroup& group : std::views::reverse(options.groups)) {
    for (const std::string& prefix : group.prefixes) {
      for (const size_t i : ParameterStore::of(parameters).select(prefix)) groups[i] = &group;
    }
  }
  return groups;
}

StepContext step_context_of(const Parameters& parameters, const OptimizerOptions& options) {
  std::vector<kernels::ParameterState> states;
  for (const ParameterGroup* group : groups_of(parameters, options)) {
    const bool is_matrix = parameters.all()[states.size()].tensor.rank() >= 2;
    const float decay = is_matrix || options.decay == DecayOn::all ? options.weight_decay : 0;
    states.push_back({non_negative("lr_scale", group->lr_scale),
                      non_negative("weight_decay", group->weight_decay.value_or(decay))});
  }
  non_negative("weight_decay", options.weight_decay);

  const Context& context = parameters.context();
  return {parameters, options.parallel.shard_optimizer && context.ranks().count() > 1,
          DeviceArray<kernels::OptimizerState>::of(context,
                                                   {.base_lr = non_negative("lr", options.lr)}),
          states, DeviceArray<kernels::ParameterState>::from(context, states)};
}

void note_implementation(const Context& context, const Rule::Description& rule) {
  ContextState& state = state_of(context);
  if (!rule.is_fused) {
    state.log.note(rule.name, "the program's own rule, tensor by tensor");
  } else if (context.kernels().adam == KernelChoice::fused) {
    state.log.note(rule.name, "fused");
  } else {
    state.log.note(rule.name, "tensor by tensor", state.why_reference);
  }
}

}  // namespace

std::shared_ptr<const Rule> OptimizerEngine::rule_for(const UpdateRule& rule,
                                                      const Parameters& parameters,
                                                      size_t position) {
  const auto stand_in = rule.rule_->stand_in(ParameterStore::of(parameters), position);
  return stand_in ? stand_in : rule.rule_;
}

OptimizerEngine::OptimizerEngine(const Parameters& parameters, const UpdateRule& rule,
                                 const OptimizerOptions& options)
    : parallel_(checked(options.parallel)),
      storage_(options.state),
      settings_(settings_of(options)),
      step_(step_context_of(parameters, options)),
      report_(DeviceArray<kernels::GradientReport>::of(context(), {})),
      active_(context(), 0) {
  for (const ParameterGroup* group : groups_of(parameters, options)) {
    rules_.push_back(rule_for(group->rule.value_or(rule), parameters, rules_.size()));
    require_usable(*rules_.back());
    note_implementation(context(), rules_.back()->description());
  }
  ParameterStore::of(parameters).pack(storage_);
  if (state_of(context()).communicator.has_network()) exchange_.emplace(parameters, parallel_);
  adopt_arenas();
  if (exchange_) exchange_->broadcast_weights();
}

void OptimizerEngine::require_usable(const Rule& rule) const {
  require(rule.description().can_shard || !parallel_.shard_optimizer, kName,
          "shard_optimizer cuts parameters into pieces, but the rule ", rule.description().name,
          " is not marked as elementwise");
  require(rule.description().is_fused || storage_ == StateStorage::fp32, kName,
          "compact state is for the built-in rules, and not for ", rule.description().name);
}

void OptimizerEngine::adopt_arenas() {
  const std::deque<Arena>& arenas = ParameterStore::of(step_.parameters).arenas();
  for (; adopted_arenas_ < arenas.size(); ++adopted_arenas_) {
    state_of(context()).recorder.outside_capture([&] { adopt(arenas[adopted_arenas_]); });
  }
}

void OptimizerEngine::allocate_state() {
  adopt_arenas();
  for (RuleGroup& group : groups_) group.allocate_state();
}

void OptimizerEngine::adopt(const Arena& arena) {
  const Ranks owners = step_.is_sharded ? context().ranks() : Ranks{};
  const Partition partition{arena.weights.size(), kernels::ceil_div(parallel_.bucket_bytes, 4),
                            owners.rank(), owners.count()};
  std::vector<RuleGroup> groups = groups_;  // so that running out of memory changes nothing
  std::vector<Arena::Member> left = arena.members;
  while (!left.empty()) {
    const std::shared_ptr<const Rule>& rule = rules_[left.front().parameter];
    const auto has_rule = [&](const Arena::Member& member) {
      return rules_[member.parameter] == rule;
    };
    std::vector<Arena::Member> members;
    std::ranges::copy_if(left, std::back_inserter(members), has_rule);
    groups.emplace_back(context(), rule, arena, std::move(members), partition, storage_);
    std::erase_if(left, has_rule);
  }
  if (exchange_) exchange_->add(arena, partition);
  groups_ = std::move(groups);
}

void OptimizerEngine::last_backward(const Tensor& loss, const Tensor& gradient) {
  adopt_arenas();
  exchange_ ? exchange_->backward_and_sum(loss, gradient) : backward(loss, gradient);
  combined_ = true;
}

std::vector<int32_t> OptimizerEngine::active_parameters() const {
  std::vector<int32_t> active;
  const std::vector<NamedTensor>& all = step_.parameters.all();
  for (int32_t i = 0; i < std::ssize(all); ++i) {
    if (all[i].tensor.requires_grad() && all[i].tensor.grad()) active.push_back(i);
  }
  return active;
}

void OptimizerEngine::prepare() {
  allocate_state();
  if (exchange_ && !std::exchange(combined_, true)) exchange_->average();
  std::vector<int32_t> active = active_parameters();
  for (RuleGroup& group : groups_) group.select(active);
  if (active == active_on_host_) return;
  active_ = DeviceArray<int32_t>::constant(context(), active);
  active_on_host_ = std::move(active);
}

void OptimizerEngine::measure(const float* loss_scale, bool unscale_in_place) {
  prepare();
  int64_t chunks = 0;
  for (const RuleGroup& group : groups_) chunks += group.chunks().count;
  const DeviceArray<kernels::ChunkSum> sums{context(), chunks};
  kernels::ChunkSum* next = sums.data();
  const auto part = [&](size_t i) {
    if (i >= groups_.size()) return kernels::SumSquares::Part{};
    const kernels::Chunks own = groups_[i].chunks();
    return kernels::SumSquares::Part{own, out(groups_[i].arena().gradients),
                                     std::exchange(next, next + own.count)};
  };
  for (size_t i = 0; i < groups_.size(); i += 2) {
    launch(context(), kernels::SumSquares{part(i), part(i + 1), loss_scale, unscale_in_place});
  }
  launch(context(), kernels::TotalNorm{sums.data(), chunks, report_.data()});
  if (exchange_) exchange_->merge(report_);
  if (!unscale_in_place) return;

  for (const int32_t i : active_on_host_) note_overwrite(step_.parameters.all()[i].tensor.grad());
  state_of(context()).recorder.host_effect([parameters = step_.parameters] {
    for (const auto& [name, weight] : parameters.all()) {
      TensorParts::slot(weight)->scaled_at_version.reset();
    }
  });
}

void OptimizerEngine::update(const float* loss_scale, bool skip_non_finite) {
  const TraceRange range{"optimizer"};
  prepare();
  if (active_on_host_.empty()) warn_of_idle_step();
  launch(context(), kernels::BeginStep{.settings = settings_,
                                       .state = step_.optimizer.data(),
                                       .parameters = step_.on_device.data(),
                                       .active = active_.data(),
                                       .active_count = static_cast<int32_t>(active_.count()),
                                       .report = report_.data(),
                                       .skip_non_finite = skip_non_finite,
                                       .loss_scale = loss_scale});
  const bool fused = context().kernels().adam == KernelChoice::fused;
  for (size_t i = 0; i < groups_.size(); ++i) {
    const bool has_next = fused && i + 1 < groups_.size();
    if (has_next && groups_[i].update_with(groups_[i + 1], step_)) {
      ++i;
    } else {
      groups_[i].update(step_, fused);
    }
  }
  if (exchange_) exchange_->share_weights();

  for (const int32_t i : active_on_host_) {
    const Tensor& weight = step_.parameters.all()[i].tensor;
    note_overwrite(weight);
    if (const Tensor shadow = separate_shadow_of(weight)) note_overwrite(shadow);
  }
  end_step();
}

void OptimizerEngine::warn_of_idle_step() {
  const bool trains = std::ranges::any_of(step_.parameters.all(), [](const NamedTensor& named) {
    return named.tensor.requires_grad();
  });
  if (!trains || std::exchange(has_warned_, true)) return;
  state_of(context()).log.warn(
      "an optimizer's step found no gradient, so it changed nothing; does backward come before it, "
      "and is the optimizer that of this model?");
}

void OptimizerEngine::set_lr(float lr) {
  non_negative("lr", lr);
  state_of(context()).host.upload(&step_.optimizer.data()->base_lr, &lr, sizeof lr);
}

std::string OptimizerEngine::rule_names() const {
  std::set<std::string> names;
  for (const auto& rule : rules_) names.insert(rule->description().name);
  std::string text;
  for (const std::string& name : names) text += (text.empty() ? "" : "+") + name;
  return text;
}

std::vector<StateTensor> OptimizerEngine::state_tensors() {
  allocate_state();
  std::vector<StateTensor> tensors;
  for (const RuleGroup& group : groups_) {
    std::ranges::move(group.state(step_.parameters), std::back_inserter(tensors));
  }
  return tensors;
}

}  // namespace hs
