#include "run/training/job.h"

#include <algorithm>
#include <cmath>

#include "models/shared/model_shape.h"
#include "run/config/doubts.h"
#include "run/data/corpus.h"
#include "run/data/own_dataset.h"
#include "run/data/record_data.h"
#include "run/data/record_kind.h"
#include "run/training/devices.h"
#include "run/training/model_source.h"
#include "src/base/require.h"

namespace hs {
namespace {

std::vector<ProgramPart> parts_of(const RunOptions& program) {
  std::vector<ProgramPart> parts;
  if (program.model) parts.push_back(ProgramPart::model);
  if (program.training_data) parts.push_back(ProgramPart::data);
  if (program.update_rule) parts.push_back(ProgramPart::update_rule);
  if (program.task) parts.push_back(ProgramPart::task);
  return parts;
}

/// Gives each of the two keys that is `auto` the value that `options` has.
template <class Options>
Options settle_momentum(Config& config, Options options) {
  config.momentum = options.momentum = config.momentum.value_or(options.momentum);
  config.nesterov = options.nesterov = config.nesterov.value_or(options.nesterov);
  return options;
}

UpdateRule update_rule_of(Config& config, const RunOptions& program) {
  // A config may well hold the keys of another rule, as the shipped ones do, so this is no error.
  const AdamRuleOptions adam;
  const bool has_betas = config.adam.betas != adam.betas || config.adam.eps != adam.eps;
  const float usual = SgdOptions{}.momentum;
  const bool has_momentum = config.momentum.value_or(usual) != usual || config.nesterov == true;
  const OptimizerKind kind = config.optimizer_kind;
  warn_of_idle_keys({{"optimizer.betas and optimizer.eps",
                      has_betas && (program.update_rule || kind == OptimizerKind::sgd)}},
                    "are for optimizer.kind adamw or muon, so they have no effect", program.log);
  warn_of_idle_keys(
      {{"optimizer.momentum and optimizer.nesterov", has_momentum && kind == OptimizerKind::adamw}},
      "are for optimizer.kind muon or sgd, so they have no effect", program.log);
  if (config.optimizer_kind == OptimizerKind::adamw) {
    return program.update_rule.value_or(UpdateRule::adam(config.adam));
  }
  if (program.update_rule) {
    config.reject("optimizer.kind", "is set, but the program brings its own update rule");
  }
  if (config.optimizer_kind == OptimizerKind::muon) {
    return UpdateRule::muon(settle_momentum(config, MuonOptions{.adam = config.adam}));
  }
  const SgdOptions sgd = settle_momentum(config, SgdOptions{});
  if (sgd.nesterov && sgd.momentum == 0) {
    config.reject("optimizer.nesterov", "needs an optimizer.momentum above 0");
  }
  return UpdateRule::sgd(sgd);
}

/// Only a model that no setting could make fit is refused here. Dry runs find what the others need.
void require_room_for(const Job& job, Resident resident) {
  if (resident == Resident::nothing) return;
  require_room(chosen_device(job.config, nullptr), job.config.model,
               job.config.init_from ? 0.5 : 2);
}

/// From the files of `data.path`, or synthetic. It also settles the keys that follow from the data.
TaskData configured_data(Config& config, const RunFiles& files, const ModelSource& model,
                         const Logger& log) {
  const Task& task = model.task();
  const auto hold_records = [&](const char* key, const DataFiles& some) {
    return blaming(config, key, [&] { return are_records(some, task, config.data.format, log); });
  };
  const bool has_records = hold_records("data.path", files.training);
  if (!has_records && !task.is_next_token) {
    config.reject("data.format", "must be records or auto for the task ", task.name);
  }
  if (config.data.val_path && hold_records("data.val_path", files.validation) != has_records) {
    config.reject("data.val_path", "and data.path must both be records, or both be text");
  }
  TaskData data = has_records
                      ? record_data(config, task, files, model.tokenizer(), model.labels(), log)
                      : text_data(config, files, model.tokenizer(), log);
  if (!config.data.tokenizer && data.tokenizer &&
      data.tokenizer->kind() == Tokenizer::Kind::bytes) {
    config.data.tokenizer.emplace();
  }
  return data;
}

/// They are encoded at once, so that a bad one stops the run before it trains.
void add_sample_prompts(const Config& config, const Task& task, TaskData& data, const Logger& log) {
  constexpr const char* kKey = "train.sample_prompts";
  if (config.sample_prompts.empty()) return;
  if (!task.writes_text) config.reject(kKey, "is set, but the task ", task.name, " writes no text");
  if (!data.tokenizer)
    config.reject(kKey, "needs a tokenizer, which this run's data does not have");
  if (task.is_next_token && !config.model.causal) config.reject(kKey, "needs a causal model");
  likeliest_tokens(*data.tokenizer, 1);  // and so does a bad generation config
  const ExampleOptions options = example_options(config, task, *data.tokenizer, {});
  for (const std::string& text : config.sample_prompts) {
    const Document prompt = typed_prompt(config.data.record_kind, text);
    data.sample_prompts.emplace_back(text, blaming(config, kKey, [&] {
                                       return encode_prompt(prompt, "its prompt", options, log);
                                     }));
  }
}

void settle_steps(Config& config, const TaskData& data) {
  if (!config.epochs) return;
  if (data.rows_per_epoch == 0) {
    config.reject("train.epochs", "needs a data.path, since synthetic data has no end");
  }
  // In floats, as the key is, so that 0.1 of 100 steps is not a little over 10.
  const float steps = std::ceil(*config.epochs * static_cast<float>(data.rows_per_epoch) /
                                static_cast<float>(config.sequences_per_step()));
  if (steps >= static_cast<float>(INT32_MAX))
    config.reject("train.epochs", "comes to over 2^31 steps");
  config.steps = config.optimizer.schedule.total_steps = std::max<int64_t>(std::llround(steps), 1);
}

void settle_warmup(Config& config) {
  if (config.warmup_fraction == 0 || config.keeps_warmup) return;
  // Less a rounding error, so that 0.3 of 50 steps is not a little over 15.
  const double steps = (1 - 1e-7) * config.warmup_fraction * static_cast<double>(config.steps);
  config.optimizer.schedule.warmup_steps = std::llround(std::ceil(steps));
}

}  // namespace

Job Job::in_one_shape() const {
  Job job = *this;
  if (!data.widest_training) return job;
  job.data.training = data.widest_training;
  job.config.data.seq_len = data.widest_length;
  return job;
}

Job make_job(Config config, Resident resident, const RunOptions& program,
             const std::optional<Checkpoint>& resumed) {
  if (!config.from_program.empty()) require_same_program(config, program);
  config.from_program = parts_of(program);
  require(program.training_data || !program.validation_data, "RunOptions",
          "validation_data needs training_data");

  const RunFiles files = program.training_data ? RunFiles{} : find_run_files(config, program.log);
  ModelSource model{config, program, files, resumed};
  Job job{.config = config};
  job.update_rule = update_rule_of(job.config, program);
  if (!program.model) require_room_for(job, resident);  // before the data, which may take long

  if (program.training_data) {
    job.data = own_dataset_data(config, *program.training_data, program.validation_data);
    job.data.labels = model.labels();
    if (program.task) job.data.tokenizer = if_supported(model.tokenizer().load, program.log);
  } else {
    job.data = configured_data(job.config, files, model, program.log);
  }
  settle_steps(job.config, job.data);
  settle_warmup(job.config);
  add_sample_prompts(job.config, model.task(), job.data, program.log);
  model.fit_to(job.data, job.config, program.log);
  job.config.model.labels = std::ssize(job.data.labels);
  if (!program.model && config.model.vocab_size == Config::kAuto) {
    if (program.training_data) {
      config.reject("model.vocab_size", "is auto, but cannot be found from the program's own data");
    }
    check_shape(job.config.model, config.name);
    require_room_for(job, resident);
  }
  job.build_model = [model, data = job.data](Parameters& parameters, const Config& settled) {
    return model.build(parameters, settled, data);
  };
  job.keep_base = [model](const std::filesystem::path& checkpoints) {
    model.keep_base(checkpoints);
  };
  job.describe_model = [model, settled = job.config,
                        data = job.data](const std::filesystem::path& folder) {
    model.describe(folder, settled, data);
    if (data.tokenizer) data.tokenizer->save_to_folder(folder);
  };
  return job;
}

void require_same_program(const Config& stored, const RunOptions& program) {
  const std::vector<ProgramPart> brought = parts_of(program);
  if (std::ranges::is_permutation(stored.from_program, brought)) return;
  stored.reject("train.from_program", "is ", describe(stored.from_program),
                ", but this program brings ", describe(brought),
                "; only the program that made a run can go on with it");
}

}  // namespace hs
