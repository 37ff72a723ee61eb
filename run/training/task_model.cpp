#include "run/training/task_model.h"

#include "halfstep/autocast.h"
#include "halfstep/autograd.h"
#include "run/training/generation_config.h"
#include "src/base/require.h"
#include "src/base/text.h"
#include "src/base/utf8.h"

namespace hs {

BuiltModel build_task(const Task& task, const TaskModel& model,
                      const std::optional<SavedModel>& saved, bool is_trained) {
  BuiltModel built;
  const size_t of_backbone = model.parameters.all().size();
  for (const auto& [name, weight] : model.parameters.all()) {
    if (!weight.requires_grad()) built.unsaved.insert(name);
  }
  built.objective = task.build(model);
  require(built.objective.loss || !model.needs_loss, "Task", task.name,
          " has built an objective with no loss");

  const std::map<std::string, Shape> stored =
      saved ? saved->extra_tensors() : std::map<std::string, Shape>{};
  for (const auto& [name, weight] : std::span{model.parameters.all()}.subspan(of_backbone)) {
    if (stored.contains(name)) continue;
    if (!weight.requires_grad()) {
      built.unsaved.insert(name);
    } else if (saved && is_trained) {
      refuse(saved->folder().native(), "it has no tensor ", name, ", which the task ", task.name,
             " needs");
    }
  }
  if (saved && !stored.empty()) saved->load_extra_tensors(model.parameters);
  return built;
}

void log_mismatch(const SavedModel& saved, const Logger& log) {
  const auto some_of = [](const auto& names) { return listed(names, ", ", 12); };
  auto [new_layers, left_out] = saved.mismatch();
  for (std::string& name : left_out) name = printable(shortened(name));
  if (!new_layers.empty()) inform(log, "new, with random weights: ", some_of(new_layers));
  if (!left_out.empty()) inform(log, "left out of the saved weights: ", some_of(left_out));
}

GenerateOptions likeliest_tokens(const Tokenizer& tokenizer, int64_t max_tokens) {
  GenerateOptions options = with_generation_config(
      {.vocab_size = tokenizer.vocab_size(), .end_tokens = tokenizer.end_tokens()}, tokenizer);
  options.max_tokens = max_tokens;
  options.max_length = INT64_MAX;
  options.temperature = 0;
  return options;
}

const Backbone& writer_of(const Objective& objective) {
  require(objective.writer != nullptr, "Task", "it writes text, but its objective has no writer");
  return *objective.writer;
}

std::string completion_text(const Backbone& writer, const Tokenizer& tokenizer,
                            std::span<const int32_t> ids, bool is_turn) {
  if (!writer.start_token())
    return is_turn ? tokenizer.decode(ids) : tokenizer.decode_continuation(ids);
  std::vector<int32_t> words{ids.begin(), ids.end()};
  std::erase_if(words, [&](int32_t id) { return tokenizer.is_special(id); });
  return tokenizer.decode(words);
}

std::vector<Prediction> answer(const Objective& objective, const Parameters& parameters,
                               const Questions& questions) {
  require(objective.predict != nullptr, "Task", "its objective has no predict function");
  const Inference inference{parameters.context()};
  const Autocast autocast{parameters.context(), parameters.amp()};
  std::vector<Prediction> answers = objective.predict(questions);
  require(answers.size() == questions.examples.size(), "Task", "it gave ", answers.size(),
          " predictions for ", questions.examples.size(), " examples");
  return answers;
}

}  // namespace hs
