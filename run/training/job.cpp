#include "run/training/job.h"

#include <algorithm>
#include <cmath>

#include "kernels/kernel.h"
#include "models/shared/model_shape.h"
#include "run/config/doubts.h"
#include "run/config/stored_config.h"
#include "run/data/corpus.h"
#include "run/data/own_dataset.h"
#include "run/data/record_data.h"
#include "run/data/record_kind.h"
#include "run/data/step_size.h"
#include "run/training/devices.h"
#include "run/training/model_source.h"
#include "src/base/limits.h"
#include "src/base/require.h"
#include "src/base/text.h"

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

/// Not a whole number, where a step may span two epochs.
float steps_of_epoch(const Config& config, const TaskData& data) {
  const int64_t rows = config.sequences_per_step();
  const int64_t taken =
      data.keeps_epochs_apart ? kernels::round_up(data.rows_per_epoch, rows) : data.rows_per_epoch;
  return static_cast<float>(taken) / static_cast<float>(rows);
}

void settle_steps(Config& config, const TaskData& data) {
  if (!config.epochs) return;
  if (data.rows_per_epoch == 0) {
    config.reject("train.epochs", "needs a data.path, since synthetic data has no end");
  }
  // In floats, as the key is, so that 0.1 of 100 steps is not a little over 10.
  const float steps = std::ceil(*config.epochs * steps_of_epoch(config, data));
  if (steps >= static_cast<float>(INT32_MAX))
    config.reject("train.epochs", "comes to over 2^31 steps");
  config.steps = config.optimizer.schedule.total_steps = std::max<int64_t>(std::llround(steps), 1);
}

/// At least once an epoch. More often only where validation, at under half a step's cost for a
/// token, then takes a twentieth of the time, and saving each new best no more.
void settle_validation(Config& config, const TaskData& data) {
  constexpr double kFewestSteps = 500;
  if (config.eval_every != Config::kAutoOrNone) return;
  const double epoch = data.rows_per_epoch > 0 ? steps_of_epoch(config, data) : kFewestSteps;
  const double share =
      static_cast<double>(data.validation_size) / static_cast<double>(data.training_size);
  const double times = std::floor(epoch / std::max(kFewestSteps, 10 * share * epoch));
  config.eval_every =
      data.validation_size > 0 ? std::llround(std::ceil(epoch / std::max(times, 1.0))) : 0;
}

/// A resumed run starts from the micro-batch that it had, so that it goes on to the same bits.
void settle_micro_batches(Job& job, bool is_resumed, const Logger& log) {
  const Config& config = job.config;
  if (!config.sizes_steps_by_tokens()) {
    job.size_validation();
    return;
  }
  int64_t most = config.data.batch_size;
  if (config.chooses(Choice::batch_size) && (most == Config::kAuto || !is_resumed)) {
    const int64_t row = job.data.tokens_per_example;
    most = BatchLimit{fastest_batch_tokens(chosen_device(config, nullptr))}.rows_of(
        row > 0 ? row : config.data.seq_len);
  }
  const int64_t asked = config.grad_accum;
  job.split_steps(most);
  warn_of_idle_keys(
      {{"train.grad_accum",
        asked > 1 && asked != config.grad_accum && !is_resumed && !has_every_key(config)}},
      "has no effect, since train.tokens_per_step gives the size of a step; set that, or "
      "data.batch_size too",
      log);
}

void settle_warmup(Config& config) {
  if (config.warmup_fraction == 0 || config.keeps_warmup) return;
  // Less a rounding error, so that 0.3 of 50 steps is not a little over 15.
  const double steps = (1 - 1e-7) * config.warmup_fraction * static_cast<double>(config.steps);
  config.optimizer.schedule.warmup_steps = std::llround(std::ceil(steps));
}

}  // namespace

int64_t Job::rows_at(int64_t position) const {
  const int64_t rows = config.sequences_per_step();
  return data.keeps_epochs_apart ? rows_within_epoch(position, rows, data.rows_per_epoch) : rows;
}

void Job::split_steps(int64_t most_rows) {
  const int64_t rows = kernels::ceil_div(rows_at(0), config.ranks.count());
  const int64_t own = data.has_blank_rows ? rows : config.step_rows / config.ranks.count();
  int64_t parts = kernels::ceil_div(own, most_rows);
  while (!data.has_blank_rows && own % parts != 0) ++parts;
  if (parts > limits::kMicroBatches) {
    config.reject("train.tokens_per_step", "comes to ", parts, " micro-batches, but the limit is ",
                  limits::kMicroBatches);
  }
  config.grad_accum = parts;
  config.data.batch_size = kernels::ceil_div(own, parts);
  size_validation();
}

void Job::size_validation() {
  if (!data.validation_in) return;
  const int64_t of_training = config.data.batch_size * data.widest_length;
  data.validation = data.validation_in(
      {std::min(4 * of_training, fastest_batch_tokens(chosen_device(config, nullptr)))});
}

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

  if (config.chooses(Choice::seq_len)) config.data.seq_len = Config::kAuto;
  const RunFiles files = program.training_data ? RunFiles{} : find_run_files(config, program.log);
  ModelSource model{config, program, files, resumed};
  Job job{.config = config, .asked = config};
  job.update_rule = update_rule_of(job.config, program);
  if (!program.model) require_room_for(job, resident);  // before the data, which may take long

  if (program.training_data) {
    job.data = own_dataset_data(job.config, *program.training_data, program.validation_data);
    job.data.labels = model.labels();
    if (program.task) job.data.tokenizer = if_supported(model.tokenizer().load, program.log);
  } else {
    job.data = configured_data(job.config, files, model, program.log);
  }
  settle_micro_batches(job, resumed.has_value(), program.log);
  choose_learning_rate(job.config, model.task());
  settle_steps(job.config, job.data);
  settle_validation(job.config, job.data);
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
  if (model.task().reference) {
    job.score_references = [model](const Config& settled, const Logger& log) {
      model.score_references(settled, log);
    };
  }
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

void log_choices(const Job& job, const Logger& log) {
  const Config& config = job.config;
  std::vector<std::string> choices;
  const auto add = [&](bool is_chosen, const char* key, auto value) {
    if (is_chosen) choices.push_back(concatenate(key, ' ', value));
  };
  add(config.chooses(Choice::seq_len), "data.seq_len", config.data.seq_len);
  add(job.asked.tokens_per_step != config.tokens_per_step, "train.tokens_per_step",
      config.tokens_per_step);
  add(config.chooses(Choice::batch_size) || job.asked.data.batch_size != config.data.batch_size,
      "data.batch_size", config.data.batch_size);
  add(config.sizes_steps_by_tokens(), "train.grad_accum", config.grad_accum);
  add(job.asked.optimizer.lr < 0, "optimizer.lr", config.optimizer.lr);
  add(job.asked.data.val_fraction < 0 && !config.data.val_path, "data.val_fraction",
      config.data.val_fraction);
  add(job.asked.eval_every < 0, "train.eval_every", config.eval_every);
  if (!choices.empty()) inform(log, "chosen: ", listed(choices));
}

void require_same_program(const Config& stored, const RunOptions& program) {
  const std::vector<ProgramPart> brought = parts_of(program);
  if (std::ranges::is_permutation(stored.from_program, brought)) return;
  stored.reject("train.from_program", "is ", describe(stored.from_program),
                ", but this program brings ", describe(brought),
                "; only the program that made a run can go on with it");
}

}  // namespace hs
