#include "run/tasks/samples.h"

#include "halfstep/autocast.h"
#include "halfstep/generate.h"
#include "run/tasks/run_files.h"
#include "src/data/record_encoding.h"

namespace hs {
namespace {

constexpr const char* kKey = "train.sample_prompts";
constexpr int64_t kSampleTokens = 64;

}  // namespace

std::function<std::vector<Sample>()> sample_maker(const TinyTransformer& model, Amp amp,
                                                  const Config& config, const TaskData& data) {
  if (config.sample_prompts.empty()) return nullptr;
  if (!data.tokenizer)
    config.reject(kKey, "needs a tokenizer, which this run's data does not have");
  if (!config.model.causal) config.reject(kKey, "needs a causal model");
  const Tokenizer tokenizer = *data.tokenizer;
  const RecordEncoder encoder{tokenizer, TrainOn::answers, config.data.date};
  std::vector<std::pair<std::string, std::vector<int32_t>>> prompts;
  for (const std::string& text : config.sample_prompts) {
    const std::vector<Message> chat{{"user", text}};
    prompts.emplace_back(text, blaming(config, kKey, [&] {
                           return data.has_chats ? encoder.chat_prompt(chat)
                                                 : encoder.text_prompt(text);
                         }));
  }
  const GenerateOptions options{.max_tokens = kSampleTokens,
                                .temperature = 0,
                                .vocab_size = tokenizer.vocab_size(),
                                .end_tokens = tokenizer.end_tokens()};
  return [=] {
    const Autocast autocast{model.context(), amp};
    std::vector<Sample> samples;
    samples.reserve(prompts.size());
    for (const auto& [text, ids] : prompts) {
      samples.push_back({text, tokenizer.decode_continuation(generate(model, ids, options))});
    }
    return samples;
  };
}

}  // namespace hs
