#include "run/inference/completions.h"

#include <algorithm>
#include <deque>

#include "halfstep/autocast.h"
#include "src/base/require.h"
#include "src/base/text.h"
#include "src/base/utf8.h"

namespace hs {
namespace {

constexpr int64_t kMostSamples = 1 << 16;

struct AnsweredPrompt {
  std::vector<int32_t> prompt;
  std::vector<int32_t> answer;
};

/// The last tokens that count are an answer, and those before them are what the model is asked.
/// Only for next-token prediction do a record's parts go on with it.
AnsweredPrompt last_answer(const Example& record, const Task& task, const Backbone& model) {
  if (model.start_token()) return {record.ids, record.targets};
  const Example& example =
      task.is_next_token && !record.parts.empty() ? record.parts.back() : record;
  const auto counts = [](int32_t target) { return target != kIgnoredTarget; };
  const auto last = std::find_if(example.targets.rbegin(), example.targets.rend(), counts);
  const auto first = std::find_if_not(last, example.targets.rend(), counts).base();
  return {{example.ids.begin(), example.ids.begin() + (first - example.targets.begin()) + 1},
          {first, last.base()}};
}

}  // namespace

bool asks_for_samples(const PredictOptions& options) {
  const SamplingChoices& chosen = options.sampling;
  return options.samples || chosen.temperature || chosen.top_k || chosen.top_p || chosen.seed;
}

GenerateOptions generation_for(const OpenedModel& model, const Tokenizer& tokenizer,
                               const PredictOptions& options) {
  require(options.samples.value_or(1) > 0 && options.samples.value_or(1) <= kMostSamples,
          "--samples", "it must be from 1 to ", kMostSamples);
  SamplingChoices chosen = options.sampling;
  if (!asks_for_samples(options)) chosen.temperature = 0;
  GenerateOptions generation = model.generation(tokenizer, chosen);
  generation.batch_size = options.batch_size.value_or(0);
  return generation;
}

void predict_completions(QuestionReader& reader, const CompletionOptions& options) {
  const LoadedModel& loaded = options.model;
  const ExampleOptions& reading = options.reading;
  const Backbone& model = writer_of(loaded.objective);
  const int64_t copies = options.samples.value_or(1);
  const bool is_turn = DocumentEncoder{reading.tokenizer, reading.layout}.layout() == Layout::chat;
  std::deque<Question> open;
  int64_t prompts = 0;
  int64_t too_long = 0;
  const auto next_prompt = [&](bool may_wait) -> std::optional<Prompt> {
    if (prompts % copies == 0) {
      std::optional<Question> question = reader.next(may_wait);
      if (!question) return std::nullopt;
      too_long +=
          std::ssize(question->example.ids) > model.config().max_seq_len && !model.start_token();
      open.push_back(std::move(*question));
    }
    return Prompt{open.back().example.ids, static_cast<uint64_t>(prompts++)};
  };

  std::vector<std::string> texts;
  std::vector<bool> finished;
  int64_t unfinished = 0;
  const auto take_completion = [&](const Completion& completion) {
    texts.push_back(completion_text(model, reading.tokenizer, completion.ids, is_turn));
    finished.push_back(completion.finished);
    unfinished += completion.finished ? 0 : 1;
    if (std::ssize(texts) < copies) return;
    Prediction prediction = std::move(open.front().origin);
    open.pop_front();
    if (options.samples) {
      prediction.fields.insert(prediction.fields.end(),
                               {{"completions", texts}, {"finished", finished}});
    } else {
      prediction.fields.insert(prediction.fields.end(),
                               {{"completion", texts[0]}, {"finished", completion.finished}});
    }
    texts.clear();
    finished.clear();
    options.take(std::move(prediction));
  };

  const Autocast autocast{loaded.context, loaded.parameters.amp()};
  generate_each(model, next_prompt, take_completion, options.generation);
  if (too_long > 0) {
    warn(options.log, "the model saw only the last ", model.config().max_seq_len, " tokens of ",
         quantity(too_long, "prompt"));
  }
  if (unfinished > 0) {
    warn(options.log, unfinished, " of the completions had not ended; --max-tokens allows more");
  }
}

float exact_match(const LoadedModel& loaded, const Task& task, const Tokenizer& tokenizer,
                  GenerateOptions generation, std::span<const Example> examples) {
  // An answer may be spelled with other tokens than the record's, but hardly with twice as many.
  constexpr int64_t kSpareTokens = 8;
  const Backbone& model = writer_of(loaded.objective);
  const auto text_of = [&](std::span<const int32_t> ids) {
    return std::string{trimmed(completion_text(model, tokenizer, ids, true))};
  };
  size_t asked = 0;
  std::deque<std::string> expected;
  const auto next_prompt = [&](bool /*may_wait*/) -> std::optional<Prompt> {
    while (asked < examples.size() && examples[asked].has_cut_answer) ++asked;
    if (asked == examples.size()) return std::nullopt;
    auto [prompt, answer] = last_answer(examples[asked++], task, model);
    answer.erase(std::ranges::find_first_of(answer, generation.end_tokens), answer.end());
    expected.push_back(text_of(answer));
    return Prompt{.ids = std::move(prompt), .max_tokens = 2 * std::ssize(answer) + kSpareTokens};
  };
  int64_t right = 0;
  const auto score = [&](const Completion& completion) {
    right += completion.finished && text_of(completion.ids) == expected.front() ? 1 : 0;
    expected.pop_front();
  };

  generation.max_tokens = generation.max_length = INT64_MAX;
  const Autocast autocast{loaded.context, loaded.parameters.amp()};
  generate_each(model, next_prompt, score, generation);
  return static_cast<float>(right) / static_cast<float>(examples.size());
}

}  // namespace hs
