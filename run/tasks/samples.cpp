#include "run/tasks/samples.h"

#include "halfstep/autocast.h"
#include "halfstep/generate.h"
#include "run/tasks/examples.h"
#include "run/tasks/run_files.h"
#include "src/data/record_encoding.h"

namespace hs {
namespace {

constexpr const char* kKey = "train.sample_prompts";
constexpr int64_t kSampleTokens = 64;

using SampleMaker = std::function<std::vector<Sample>()>;

GenerateOptions likeliest(const Tokenizer& tokenizer) {
  return {.max_tokens = kSampleTokens,
          .temperature = 0,
          .vocab_size = tokenizer.vocab_size(),
          .end_tokens = tokenizer.end_tokens()};
}

SampleMaker answers(const std::shared_ptr<Backbone>& model, Amp amp, const Config& config,
                    const TaskData& data, const Tokenizer& tokenizer) {
  std::vector<std::vector<int32_t>> sources;
  sources.reserve(config.sample_prompts.size());
  for (const std::string& text : config.sample_prompts) {
    sources.push_back(blaming(
        config, kKey, [&] { return tokenizer.encode_input(text, {}, config.data.seq_len).ids; }));
  }
  if (sources.empty()) sources = data.sample_sources;
  return [=] {
    const Autocast autocast{model->context(), amp};
    const auto written = generate_answers(*model, sources, likeliest(tokenizer));
    std::vector<Sample> samples(sources.size());
    for (size_t i = 0; i < sources.size(); ++i) {
      samples[i] = {shown_text_of(sources[i], tokenizer), plain_text_of(written[i], tokenizer)};
    }
    return samples;
  };
}

SampleMaker continuations(const std::shared_ptr<Backbone>& model, Amp amp, const Config& config,
                          const TaskData& data, const Tokenizer& tokenizer) {
  const RecordEncoder encoder{tokenizer, TrainOn::answers, config.data.date};
  std::vector<std::pair<std::string, std::vector<int32_t>>> prompts;
  for (const std::string& text : config.sample_prompts) {
    const std::vector<Message> chat{{"user", text}};
    prompts.emplace_back(text, blaming(config, kKey, [&] {
                           return data.has_chats ? encoder.chat_prompt(chat)
                                                 : encoder.text_prompt(text);
                         }));
  }
  return [=] {
    const Autocast autocast{model->context(), amp};
    std::vector<Sample> samples;
    samples.reserve(prompts.size());
    for (const auto& [text, ids] : prompts) {
      samples.push_back(
          {text, tokenizer.decode_continuation(generate(*model, ids, likeliest(tokenizer)))});
    }
    return samples;
  };
}

}  // namespace

SampleMaker sample_maker(const std::shared_ptr<Backbone>& model, Amp amp, const Config& config,
                         const TaskData& data) {
  const bool t5 = model->start_token().has_value();
  if (config.sample_prompts.empty() && (!t5 || data.sample_sources.empty())) return nullptr;
  if (!data.tokenizer)
    config.reject(kKey, "needs a tokenizer, which this run's data does not have");
  if (t5) return answers(model, amp, config, data, *data.tokenizer);
  if (!config.model.causal) config.reject(kKey, "needs a causal model");
  return continuations(model, amp, config, data, *data.tokenizer);
}

}  // namespace hs
