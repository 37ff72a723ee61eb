#include "run/training/task_choice.h"

#include <algorithm>

#include "run/data/record_data.h"
#include "run/tasks/registry.h"
#include "src/base/nearest.h"
#include "src/base/require.h"
#include "src/base/text.h"
#include "src/base/utf8.h"

namespace hs {
namespace {

/// Of the first records, the most fields that `task` needs in one. It is 0 if it refuses any.
size_t fields_used(const Task& task, const DataFiles& files, const DataConfig& data) {
  size_t most = 0;
  try {
    if (!are_records(files, task, data.format, nullptr)) return 0;
    for_first_records(files, record_options(data, task), [&](const Record& record) {
      if (task.accepts && !task.accepts(record)) throw InputError{"it is for another task"};
      most = std::max(most, record.format().needed.size());
    });
  } catch (const InputError&) {
    return 0;  // the task that is chosen will say what is wrong
  }
  return most;
}

/// The model's natural task, unless another uses more of the records' fields.
Task task_for_records(Config& config, const TransformerConfig& model, const DataFiles& files,
                      const Logger& log) {
  Task best = natural_task(model);
  if (!are_records(files, best, config.data.format, nullptr)) return best;
  size_t most = fields_used(best, files, config.data);
  for (const Task& task : built_in_tasks()) {
    const size_t used =
        fit_of(task, model) == Fit::possible ? fields_used(task, files, config.data) : 0;
    if (used <= most) continue;
    most = used;
    best = task;
    config.task = task.name;
  }
  if (config.task) {
    inform(log, "the task is ", best.name,
           ", by the records' fields; the key task can choose another");
  }
  return best;
}

/// By what other tools call it or a relative of it, or else by its spelling.
std::string nearest_task(const std::string& name, const std::vector<std::string>& names) {
  // clang-format off
  const std::vector<std::pair<std::string, std::vector<std::string>>> relatives{
      {"preference", {"dpo", "orpo", "kto", "ipo", "cpo", "simpo", "grpo", "ppo", "rloo", "rlhf", "rl", "reward"}},
      {"tag", {"ner", "pos", "token", "tokens", "entities", "tagging", "chunking"}},
      {"embed", {"embedding", "embeddings", "retrieval", "similarity", "contrastive", "sentence"}},
      {"regress", {"regression", "rerank", "reranker", "reranking", "score"}},
      {"classify", {"classification", "multilabel", "label", "sentiment", "nli"}},
      {"seq2seq", {"translation", "translate", "summarization", "summarize", "qa", "question"}},
      {"lm", {"sft", "causal", "clm", "mlm", "mask", "chat", "pretrain", "generation", "instruct"}}};
  // clang-format on
  const std::string words = '_' + in_lower_case(name) + '_';
  for (const auto& [task, others] : relatives) {
    for (const std::string& other : others) {
      if (words.find('_' + other + '_') != std::string::npos) return task;
    }
  }
  return nearest(shortened(name), names);
}

}  // namespace

Task task_named(const std::string& name) {
  std::vector<std::string> names;
  for (const Task& task : built_in_tasks()) {
    if (task.name == name) return task;
    names.push_back(task.name);
  }
  throw input_error("there is no task ", shortened(name),
                    " built in. The nearest that is built is ", nearest_task(name, names),
                    "; the whole list is ", listed(names));
}

Fit fit_of(const Task& task, const TransformerConfig& model) {
  return task.fit ? task.fit(model) : Fit::possible;
}

bool has_head_for(const Task& task, const TransformerConfig& model) {
  if (!task.labels_of) return task.outputs == 0 || task.outputs == model.labels;
  return model.labels > 1 && (model.head == HeadKind::tags) == (task.head == HeadKind::tags);
}

Task natural_task(const TransformerConfig& model) {
  return std::ranges::max(built_in_tasks(), {},
                          [&](const Task& task) { return fit_of(task, model); });
}

std::string describe_kind(const TransformerConfig& model) {
  const ModelKind kind = model.inputs().kind;
  const char* decoder = model.labels > 0 ? "a decoder with a head for labels" : "a language model";
  const char* other = kind == ModelKind::encoder ? "of the BERT family" : "a T5";
  return concatenate(kind == ModelKind::decoder ? decoder : other, ", for the task ",
                     natural_task(model).name);
}

Task choose_task(Config& config, const std::optional<Task>& own,
                 const std::optional<SavedModel>& start, const DataFiles& records,
                 const Logger& log) {
  const TransformerConfig& model = start ? start->config() : config.model;
  if (own) {
    const std::string& name = own->name;
    require(is_identifier(name) && name != "auto" && std::ranges::none_of(name, ::isupper) &&
                own->build,
            "Task",
            "it needs a build function, and a name of lower-case letters, digits and underscores");
    config.task = name;
  }
  if (!config.task) {
    if (!start || records.inputs.empty()) return natural_task(model);
    return blaming(config, "data.path",
                   [&] { return task_for_records(config, model, records, log); });
  }
  Task task = own ? *own : blaming(config, "task", [&] { return task_named(*config.task); });
  const Fit fit = fit_of(task, model);
  if (!start && fit < (own ? Fit::possible : Fit::natural)) {
    config.reject("model.init_from", "must name the ", task.models, " to fine-tune");
  }
  if (start && fit == Fit::none) {
    config.reject("task", "does not fit ", start->folder().string(), ", which is ",
                  describe_kind(model));
  }
  return task;
}

}  // namespace hs
