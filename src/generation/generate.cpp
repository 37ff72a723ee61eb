#include "halfstep/generate.h"

#include "halfstep/autograd.h"
#include "src/base/require.h"
#include "src/generation/scheduler.h"
#include "src/ops/adapters.h"

namespace hs {
namespace {

void require_generation(const Backbone& model, const GenerateOptions& options) {
  require(model.config().labels == 0, "generate", "a model with labels does not write tokens");
  require(options.temperature >= 0, "generate", "temperature is ", options.temperature,
          ", but must be at least 0");
  require(options.top_p > 0 && options.top_p <= 1, "generate", "top_p is ", options.top_p,
          ", but must be above 0 and at most 1");
  require(options.max_tokens >= 0 && options.top_k >= 0 && options.batch_size >= 0 &&
              options.cache_tokens >= 0 && options.vocab_size > 0,
          "generate",
          "max_tokens, top_k, batch_size and cache_tokens must be at least 0, and vocab_size at "
          "least 1");
  require(options.repetition_penalty > 0, "generate", "repetition_penalty is ",
          options.repetition_penalty, ", but must be above 0");
}

std::vector<Completion> complete(const Backbone& model, const std::vector<TokenIds>& prompts,
                                 const GenerateOptions& options, bool with_streams) {
  std::vector<Completion> completions;
  size_t given = 0;
  generate_each(
      model,
      [&](bool /*may_wait*/) -> std::optional<Prompt> {
        if (given == prompts.size()) return std::nullopt;
        const size_t index = given++;
        return Prompt{prompts[index], with_streams ? index : 0};
      },
      [&](Completion completion) { completions.push_back(std::move(completion)); }, options);
  return completions;
}

}  // namespace

void generate_each(const Backbone& model, const PromptSource& next,
                   const std::function<void(Completion)>& take, const GenerateOptions& options) {
  require_generation(model, options);
  const Inference inference{model.context()};
  const FixedAdapters fixed{model.context()};
  std::shared_ptr<PagedCache> cache = PagedCache::take(options.cache, model);
  Scheduler{model, options, *cache}.run(next, take);
  PagedCache::keep(std::move(cache), options.cache);
}

std::vector<Completion> generate_all(const Backbone& model, const std::vector<TokenIds>& prompts,
                                     const GenerateOptions& options) {
  return complete(model, prompts, options, true);
}

TokenIds generate(const Backbone& model, const TokenIds& prompt, const GenerateOptions& options) {
  require(!model.start_token(), "generate",
          "the decoder needs a source for each row; call generate_answers");
  return complete(model, {prompt}, options, false)[0].ids;
}

std::vector<TokenIds> generate_answers(const Backbone& model, const std::vector<TokenIds>& sources,
                                       const GenerateOptions& options) {
  require(model.start_token().has_value(), "generate_answers",
          "the model has no encoder and decoder; call generate");
  std::vector<TokenIds> answers;
  for (Completion& completion : complete(model, sources, options, false)) {
    answers.push_back(std::move(completion.ids));
  }
  return answers;
}

}  // namespace hs
