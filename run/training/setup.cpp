#include "run/training/setup.h"

#include <algorithm>
#include <utility>

#include "halfstep/autocast.h"
#include "run/training/devices.h"
#include "src/base/nearest.h"
#include "src/base/require.h"
#include "src/base/utf8.h"

namespace hs {
namespace {

Amp chosen_amp(const Config& config, Device device, const Logger& log) {
  const Precision precision = chosen_precision(config.precision, device);
  const Amp amp{precision, config.opt_level, config.fp8};
  const bool level_lost = config.opt_level > OptLevel::O1 && amp.level() != config.opt_level;
  const bool precision_lost = config.precision && amp.precision() != precision;
  if (level_lost || precision_lost) {
    warn(log, "amp.precision ", name_of(precision), " with amp.opt_level ",
         name_of(config.opt_level), " means plain ", name_of(amp.precision()));
  }
  return amp;
}

std::optional<GradScalerOptions> scaler_options(const Config& config) {
  if (!config.loss_scale) return std::nullopt;
  const float* fixed = std::get_if<float>(&*config.loss_scale);
  return fixed ? GradScalerOptions::fixed(*fixed) : GradScalerOptions{};
}

/// Every name that selects a parameter, such as blocks, blocks.0 and blocks.0.norm1.weight.
std::vector<std::string> prefixes_of(const Parameters& parameters) {
  std::vector<std::string> prefixes;
  for (const auto& [name, weight] : parameters.all()) {
    for (size_t end = 0; end != std::string::npos;) {
      end = name.find('.', end + 1);
      prefixes.push_back(name.substr(0, end));
    }
  }
  return prefixes;
}

void freeze(const Config& config, Parameters& parameters) {
  if (config.freeze.empty()) return;
  const std::vector<std::string> known = prefixes_of(parameters);
  for (const std::string& prefix : config.freeze) {
    if (std::ranges::find(known, prefix) == known.end()) {
      config.reject("train.freeze", "has ", shortened(prefix),
                    ", which names no parameter; the nearest that does is ",
                    nearest(shortened(prefix), known));
    }
    parameters.freeze(prefix);
  }
}

}  // namespace

Setup::Setup(Context on_device, Job to_run, const Logger& log)
    : job(std::move(to_run)),
      context(std::move(on_device)),
      parameters(context, chosen_amp(job.config, context.device(), log)),
      model(job.build_model(parameters, job.config)),
      batches(job.data.training(context, job.config.data.batch_size * job.config.grad_accum)) {
  require(!parameters.all().empty(), "RunOptions", "the model has added no parameter");
  freeze(job.config, parameters);
  if (job.config.frozen_dtype != FrozenType::automatic &&
      quantize_frozen(parameters, job.config.frozen_dtype) == 0) {
    job.config.reject("model.frozen_dtype",
                      "is set, but no linear layer is frozen whose inputs are a multiple of 64; "
                      "set lora.rank or train.freeze");
  }
}

Batch Setup::next_batch() {
  return batches(std::exchange(position, position + job.rows_at(position)));
}

TrainStep Setup::make_train_step(std::function<void(const StepMetrics&)> on_step) const {
  const Config& config = job.config;
  if (count_trainable() == 0) config.reject("train.freeze", "leaves no parameter to train");
  const Objective& objective = model.objective;
  // No target has that value, so that every row then weighs the same.
  const int32_t ignored = objective.is_mean_over_rows ? INT32_MIN : kIgnoredTarget;
  return {Optimizer{parameters, job.update_rule, config.optimizer},
          objective.loss,
          {.scaler = scaler_options(config),
           .on_step = std::move(on_step),
           .micro_batches = objective.takes_whole_step ? 1 : config.grad_accum,
           .ignored_target = ignored,
           .max_graphs = config.max_graphs,
           .accumulates = config.grad_accum > 1}};
}

std::vector<Sample> Setup::write_samples() const {
  constexpr int64_t kSampleTokens = 64;
  if (!job.data.tokenizer || job.data.sample_prompts.empty()) return {};
  const Tokenizer& tokenizer = *job.data.tokenizer;
  const Backbone& writer = writer_of(model.objective);
  std::vector<std::vector<int32_t>> prompts;
  prompts.reserve(job.data.sample_prompts.size());
  for (const auto& [text, example] : job.data.sample_prompts) prompts.push_back(example.ids);
  const Autocast autocast{context, parameters.amp()};
  std::vector<Sample> samples;
  samples.reserve(prompts.size());
  for (const Completion& written :
       generate_all(writer, prompts, likeliest_tokens(tokenizer, kSampleTokens))) {
    samples.push_back({job.data.sample_prompts[samples.size()].first,
                       completion_text(writer, tokenizer, written.ids, false)});
  }
  return samples;
}

int64_t Setup::count_trainable() const {
  int64_t count = 0;
  for (const auto& [name, weight] : parameters.all())
    count += weight.requires_grad() ? weight.size() : 0;
  return count;
}

}  // namespace hs
