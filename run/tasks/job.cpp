#include "run/tasks/job.h"

#include <algorithm>
#include <cmath>

#include "halfstep/error.h"
#include "halfstep/lora.h"
#include "models/shared/model_shape.h"
#include "run/tasks/example_task.h"
#include "run/tasks/language_model.h"
#include "run/tasks/model_source.h"
#include "run/tasks/own_dataset.h"
#include "run/tasks/record_set.h"
#include "run/tasks/record_task.h"
#include "run/training/devices.h"
#include "src/base/require.h"

namespace hs {
namespace {

std::vector<ProgramPart> parts_of(const RunOptions& program) {
  std::vector<ProgramPart> parts;
  if (program.model) parts.push_back(ProgramPart::model);
  if (program.training_data) parts.push_back(ProgramPart::data);
  if (program.update_rule) parts.push_back(ProgramPart::update_rule);
  return parts;
}

/// A config may well hold the keys of another rule, as the shipped ones do, so this is no error.
void warn_of_idle_keys(const Config& config, const RunOptions& program) {
  const auto warn_if = [&](bool is_set, const char* keys, const char* kind) {
    if (!is_set) return;
    program.log(LogLevel::warning,
                concatenate(keys, " are for optimizer.kind ", kind, ", so they have no effect"));
  };
  const AdamRuleOptions adam;
  const SgdOptions sgd;
  if (program.update_rule || config.optimizer_kind == OptimizerKind::sgd) {
    warn_if(config.adam.betas != adam.betas || config.adam.eps != adam.eps,
            "optimizer.betas and optimizer.eps", "adamw or muon");
  }
  if (config.optimizer_kind == OptimizerKind::adamw) {
    warn_if(config.momentum.value_or(sgd.momentum) != sgd.momentum || config.nesterov == true,
            "optimizer.momentum and optimizer.nesterov", "muon or sgd");
  }
}

/// Gives each of the two keys that is `auto` the value that `options` has.
template <class Options>
Options settle_momentum(Config& config, Options options) {
  config.momentum = options.momentum = config.momentum.value_or(options.momentum);
  config.nesterov = options.nesterov = config.nesterov.value_or(options.nesterov);
  return options;
}

UpdateRule update_rule_of(Config& config, const RunOptions& program) {
  warn_of_idle_keys(config, program);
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

/// A lower bound: the weights and, if all are trained, their gradients and state.
double bytes_per_weight(const Job& job, Resident resident, Device device) {
  const Config& config = job.config;
  if (resident == Resident::weights) return sizeof(float);
  const Amp amp{chosen_precision(config.precision, device), config.opt_level};
  const double weights = (amp.level() == OptLevel::O3 ? 0 : 4) + (is_half(amp.dtype()) ? 2 : 0);
  if (!config.freeze.empty() || config.lora.rank > 0) return weights;
  const double state = 4 * static_cast<double>(job.update_rule.state_names().size());
  return weights + 4 +
         state / (config.optimizer.parallel.shard_optimizer ? config.ranks.count() : 1);
}

void require_room_for(const Job& job, Resident resident) {
  if (resident == Resident::nothing) return;
  const Device device = chosen_device(job.config, nullptr);
  require_room(device, job.config.model, bytes_per_weight(job, resident, device));
}

TaskData text_data(Config& config, const RunFiles& files, const ModelsTokenizer& tokenizer,
                   const Logger& log) {
  const auto warn_if = [&](bool is_set, const char* key) {
    if (is_set)
      log(LogLevel::warning, concatenate(key, " is for records, but the data is read as text"));
  };
  warn_if(!config.data.fields.empty(), "data.fields");
  warn_if(config.data.train_on != TrainOn::answers, "data.train_on");
  warn_if(!config.data.packing, "data.packing");
  warn_if(config.data.date.has_value(), "data.date");
  const Corpus corpus = load_corpus(config, files, log, tokenizer);
  config.model.vocab_size = corpus.vocab_size;
  return language_model_data(config, corpus);
}

/// From the files of `data.path`, or synthetic. It also settles the keys that follow from the data.
TaskData configured_data(Config& config, const ModelSource& model, const Logger& log) {
  const ModelsTokenizer& tokenizer = model.tokenizer;
  const RunFiles files = find_run_files(config, log);
  if (task_of(config.model) != Task::lm)
    return example_data(config, files, tokenizer, model.labels, log);
  const auto format = [&](const char* key, const DataFiles& some) {
    return blaming(config, key, [&] { return format_of(some, config.data.format, log); });
  };
  const DataFormat chosen = format("data.path", files.training);
  if (chosen == DataFormat::records && !config.data.path) {
    config.reject("data.path", "must name the records to train on");
  }
  if (config.data.val_path && format("data.val_path", files.validation) != chosen) {
    config.reject("data.val_path", "and data.path must both be records, or both be text");
  }
  TaskData data = chosen == DataFormat::records ? record_data(config, files, tokenizer, log)
                                                : text_data(config, files, tokenizer, log);
  if (!config.data.tokenizer && data.tokenizer &&
      data.tokenizer->kind() == Tokenizer::Kind::bytes) {
    config.data.tokenizer.emplace();
  }
  return data;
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

  const ModelSource model = program.model ? own_model(program.model, config, resumed, program.log)
                                          : built_in_model(config, resumed, program.log);
  Job job{.config = config};
  job.update_rule = update_rule_of(job.config, program);
  if (!program.model) require_room_for(job, resident);  // before the data, which may take long

  job.data = program.training_data
                 ? own_dataset_data(config, *program.training_data, program.validation_data)
                 : configured_data(job.config, model, program.log);
  if (program.training_data) job.data.labels = model.labels;
  settle_steps(job.config, job.data);
  model.report(job.data, program.log);
  if (!program.model && config.model.vocab_size == Config::kAuto) {
    if (program.training_data) {
      config.reject("model.vocab_size", "is auto, but cannot be found from the program's own data");
    }
    check_shape(job.config.model, config.name);
    require_room_for(job, resident);
  }
  job.build_model = [model, settled = job.config, data = job.data](Parameters& parameters) {
    return model.build(parameters, settled, data);
  };
  job.describe_model = [model, settled = job.config,
                        data = job.data](const std::filesystem::path& folder) {
    model.describe(folder, settled, data);
    if (data.tokenizer) data.tokenizer->save_to_folder(folder);
  };
  if (config.lora.rank > 0) {
    job.saves_weight = [outline =
                            outline_of(job.config.model, config.lora)](const std::string& name) {
      return outline.at(name).owner != Owner::body;
    };
  }
  return job;
}

void require_same_program(const Config& stored, const RunOptions& program) {
  const std::vector<ProgramPart> brought = parts_of(program);
  if (std::ranges::is_permutation(stored.from_program, brought)) return;
  stored.reject(
      "train.from_program",
      concatenate("is ", describe(stored.from_program), ", but this program brings ",
                  describe(brought), "; only the program that made a run can go on with it"));
}

}  // namespace hs
