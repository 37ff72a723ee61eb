#include "run/tasks/job.h"

#include <algorithm>

#include "halfstep/error.h"
#include "models/transformer/model_shape.h"
#include "run/tasks/language_model.h"
#include "run/tasks/model_source.h"
#include "run/tasks/own_dataset.h"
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
  if (program.update_rule || config.optimizer_kind != OptimizerKind::adamw) {
    warn_if(config.adam.betas != adam.betas || config.adam.eps != adam.eps,
            "optimizer.betas and optimizer.eps", "adamw");
  }
  if (config.optimizer_kind != OptimizerKind::sgd) {
    warn_if(config.sgd.momentum != sgd.momentum || config.sgd.nesterov,
            "optimizer.momentum and optimizer.nesterov", "sgd");
  }
}

UpdateRule update_rule_of(const Config& config, const RunOptions& program) {
  warn_of_idle_keys(config, program);
  if (config.optimizer_kind == OptimizerKind::adamw) {
    return program.update_rule.value_or(UpdateRule::adam(config.adam));
  }
  if (program.update_rule) {
    config.reject("optimizer.kind", "is set, but the program brings its own update rule");
  }
  if (config.sgd.nesterov && config.sgd.momentum == 0) {
    config.reject("optimizer.nesterov", "needs an optimizer.momentum above 0");
  }
  return UpdateRule::sgd(config.sgd);
}

/// A lower bound: the weights and, if all are trained, their gradients and state.
double bytes_per_weight(const Job& job, Resident resident, Device device) {
  const Config& config = job.config;
  if (resident == Resident::weights) return sizeof(float);
  const Amp amp{chosen_precision(config.precision, device), config.opt_level};
  const double weights = (amp.level() == OptLevel::O3 ? 0 : 4) + (is_half(amp.dtype()) ? 2 : 0);
  if (!config.freeze.empty()) return weights;
  const double state = 4 * static_cast<double>(job.update_rule.state_names().size());
  return weights + 4 +
         state / (config.optimizer.parallel.shard_optimizer ? config.ranks.count() : 1);
}

void require_room_for(const Job& job, Resident resident) {
  if (resident == Resident::nothing) return;
  const Device device = chosen_device(job.config, nullptr);
  require_room(device, job.config.model, bytes_per_weight(job, resident, device));
}

/// It also settles the keys that follow from the data.
TaskData load_tokens(Config& config, const ModelsTokenizer& tokenizer, const Logger& log) {
  const Corpus corpus = load_corpus(config, log, tokenizer);
  config.model.vocab_size = corpus.vocab_size;
  if (!config.data.tokenizer && corpus.tokenizer &&
      corpus.tokenizer->kind() == Tokenizer::Kind::bytes) {
    config.data.tokenizer.emplace();
  }
  return language_model_data(config, corpus);
}

}  // namespace

Job make_job(Config config, Resident resident, const RunOptions& program,
             const std::optional<Checkpoint>& resumed) {
  if (!config.from_program.empty()) require_same_program(config, program);
  config.from_program = parts_of(program);
  require(program.training_data || !program.validation_data, "RunOptions",
          "validation_data needs training_data");

  const ModelSource model = program.model ? own_model(program.model, config, resumed, program.log)
                                          : tiny_transformer(config, resumed, program.log);
  Job job{.config = config, .update_rule = update_rule_of(config, program)};
  if (!program.model) require_room_for(job, resident);  // before the data, which may take long

  job.data = program.training_data
                 ? own_dataset_data(config, *program.training_data, program.validation_data)
                 : load_tokens(job.config, model.tokenizer, program.log);
  if (!program.model && config.model.vocab_size == Config::kAuto) {
    if (program.training_data) {
      config.reject("model.vocab_size", "is auto, but cannot be found from the program's own data");
    }
    check_shape(job.config.model, config.name);
    require_room_for(job, resident);
  }
  job.build_model = [build = model.build, shape = job.config.model](Parameters& parameters) {
    return BuiltModel{build(parameters, shape)};
  };
  job.describe_model = [shape = program.model ? std::nullopt : std::optional{job.config.model},
                        tokenizer = job.data.tokenizer](const std::filesystem::path& folder) {
    if (shape) write_model_shape(folder / Checkpoint::kShape, *shape);
    if (tokenizer) tokenizer->save(folder / Checkpoint::kTokenizer);
  };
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
