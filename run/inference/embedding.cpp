#include "run/inference/embedding.h"

#include <algorithm>
#include <cmath>

#include "models/loading/kept_settings.h"
#include "run/tasks/embed.h"
#include "run/tasks/sentence_steps.h"
#include "src/tokenizer/rules.h"

namespace hs {
namespace {

/// As newer releases of sentence-transformers store the length.
int64_t tokenizers_length(const SavedModel& model) {
  const auto most = static_cast<double>(model.config().max_seq_len);
  const std::optional<Tokenizer> tokenizer = model.tokenizer();
  if (!tokenizer) return model.config().max_seq_len;
  const JsonInput length = TokenizerConfig{rules_of(*tokenizer).files}["model_max_length"];
  return std::llround(length ? std::clamp(length.precise_number(), 1.0, most) : most);
}

}  // namespace

Embedder embedder_for(const SavedModel& model, Task own, const std::string& prompt_name) {
  const TransformerConfig& config = model.config();
  const bool has_steps = has_sentence_steps(config);
  require(has_steps || prompt_name.empty(), "--prompt-name", "the model has no ", kSentenceModules,
          ", and so no prompts");
  const Task embed = embed_task_for(config, prompt_name);
  if (!has_steps) {
    own.build = embed.build;
    own.writes_text = false;
    return {own};
  }
  const std::optional<int64_t> seq_len =
      SentenceSteps{Context{Device::cpu(), {.log = nullptr}}, config}.seq_len();
  Task task = embed;
  task.schema.formats = own.schema.formats;  // so that the run's own fields are still known
  return {task, seq_len ? std::min(*seq_len, config.max_seq_len) : tokenizers_length(model)};
}

}  // namespace hs
