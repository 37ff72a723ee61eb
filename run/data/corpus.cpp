#include "run/data/corpus.h"

#include <algorithm>
#include <cmath>

#include "halfstep/ops.h"
#include "kernels/kernel.h"
#include "run/config/doubts.h"
#include "run/data/step_size.h"
#include "src/base/require.h"
#include "src/base/text.h"
#include "src/data/text_encoding.h"
#include "src/data/tokens.h"

namespace hs {
namespace {

// Past this, a corpus would take long to read through; its ids are checked as batches take them.
constexpr int64_t kMostCheckedAtStart = 1 << 28;
// With no text there are no characters to count. This is as many as Shakespeare has.
constexpr int64_t kSyntheticCharacters = 65;
// Synthetic data has no end, so its steps are sized as for this many tokens.
constexpr int64_t kSyntheticEpoch = 1 << 19;

/// Of the first `count` tokens.
int32_t largest_id(const Tokens& tokens, int64_t count, int64_t vocab_size) {
  constexpr int64_t kRun = 1 << 16;
  std::vector<int32_t> run;
  int32_t largest = 0;
  for (int64_t first = 0; first < count; first += kRun) {
    run.resize(std::min(kRun, count - first));
    tokens.read(first, run, vocab_size);
    largest = std::max(largest, std::ranges::max(run));
  }
  return largest;
}

/// Such as "book.txt" or "a.txt and 2 more files".
std::string names_of(const DataFiles& files) {
  const int64_t more = std::ssize(files.inputs) - 1;
  const std::string first = files.inputs.front().path();
  return more == 0 ? first : concatenate(first, " and ", quantity(more, "more file"));
}

Corpus split_tokens(const Tokens& all, const Config& config, const DataFiles& files) {
  const DataConfig& data = config.data;
  const double fraction = data.val_path ? 0 : data.val_fraction;
  const int64_t kept = all.size() - std::llround(static_cast<double>(all.size()) * fraction);
  if (kept <= data.seq_len) {
    config.reject("data.path", "gives ", kept, " tokens to train on, but one sequence takes ",
                  data.seq_len + 1, "; use more text than ", names_of(files),
                  ", or a lower data.seq_len");
  }
  if (fraction > 0 && all.size() - kept < 2) {
    config.reject("data.val_fraction", "leaves under 2 tokens of ", names_of(files),
                  " to validate on; raise it, or set it to 0");
  }
  return {.training = all.slice(0, kept),
          .validation = all.slice(kept, all.size()),
          .shuffle = data.shuffle,
          .description = concatenate(
              quantity(std::ssize(files.inputs), files.are_tokens ? "token file" : "text file"),
              ", from ", files.inputs.front().path().string())};
}

std::optional<int64_t> named_vocabulary(const Config& config,
                                        const std::optional<Tokenizer>& tokenizer) {
  if (config.model.vocab_size != Config::kAuto) return config.model.vocab_size;
  return tokenizer ? std::optional{tokenizer->vocab_size()} : std::nullopt;
}

void settle_vocabulary(Corpus& corpus, const Config& config) {
  const std::optional<int64_t> named =
      config.data.path ? named_vocabulary(config, corpus.tokenizer) : corpus.vocab_size;
  int32_t largest = 0;
  try {
    for (const Tokens* tokens : {&corpus.training, &corpus.validation}) {
      const int64_t count = named ? std::min(tokens->size(), kMostCheckedAtStart) : tokens->size();
      largest = std::max(largest, largest_id(*tokens, count, named.value_or(INT32_MAX)));
    }
  } catch (const InputError& error) {
    const bool free = config.model.vocab_size != Config::kAuto && !config.init_from;
    config.reject("model.vocab_size", "is too small: ", error.what(), free ? "; try auto" : "");
  }
  corpus.vocab_size = named.value_or(largest + 1);
}

}  // namespace

Corpus load_corpus(const Config& config, const RunFiles& files, const Logger& log,
                   const ModelsTokenizer& models) {
  const DataConfig& data = config.data;
  const std::optional<Tokenizer> tokenizer = choose_tokenizer(config, files, models, nullptr, log);
  const auto read = [&](const char* key, const DataFiles& some) {
    return blaming(config, key, [&] { return read_tokens(some, tokenizer, log); });
  };
  Corpus corpus =
      data.path ? split_tokens(read("data.path", files.training), config, files.training)
                : synthetic_corpus(
                      config, named_vocabulary(config, tokenizer).value_or(kSyntheticCharacters));
  corpus.tokenizer = tokenizer;
  corpus.fingerprint = files.fingerprint();
  Tokens& validation = corpus.validation;
  if (data.val_path) validation = read("data.val_path", files.validation);
  if (data.val_path && validation.size() < 2) {
    config.reject("data.val_path", "has under 2 tokens, in ", names_of(files.validation));
  }
  settle_vocabulary(corpus, config);
  const int64_t batch = rows_of_eval_batch(config) * data.seq_len;
  if (config.eval_batches > 0 && (validation.size() - 1) / batch >= config.eval_batches) {
    validation = validation.slice(0, config.eval_batches * batch + 1);
  }
  if (!config.model.causal && (data.path || data.synthetic == Synthetic::markov)) {
    warn(log,
         "model.causal is false, so each position can see the token that it must predict; the "
         "loss will look better than the model is");
  }
  return corpus;
}

TaskData text_data(Config& config, const RunFiles& files, const ModelsTokenizer& tokenizer,
                   const Logger& log) {
  const DataConfig& data = config.data;
  warn_of_idle_keys({{"data.fields", !data.fields.empty()},
                     {"data.columns", !data.columns.empty()},
                     {"data.layout", data.layout.layout == Layout::chat},
                     {"data.template_options", !data.layout.template_options.empty()},
                     {"data.train_on", data.layout.train_on != TrainOn::answers},
                     {"data.packing", !data.packing},
                     {"data.date", data.layout.date.has_value()}},
                    "is for records, but the data is read as text", log);
  choose_usual_sizes(config);
  const auto size_steps = [&](int64_t tokens) {
    choose_step_for_tokens(config, tokens);
    settle_step_rows(config, data.seq_len, false);
  };
  if (!data.path) size_steps(kSyntheticEpoch);
  const Corpus corpus = load_corpus(config, files, log, tokenizer);
  size_steps(corpus.training.size());
  config.model.vocab_size = corpus.vocab_size;
  config.data.record_kind = RecordKind::text;
  const TokenBatchOptions options{.seq_len = config.data.seq_len,
                                  .shuffle = corpus.shuffle,
                                  .seed = static_cast<uint64_t>(config.seed),
                                  .vocab_size = corpus.vocab_size};
  return {
      .description = corpus.description,
      .unit = "tokens",
      .training_size = corpus.training.size(),
      .validation_size = corpus.validation.size(),
      .rows_per_epoch = config.data.path ? sequences_per_epoch(corpus.training.size(), options) : 0,
      .fingerprint = corpus.fingerprint,
      .tokens_per_example = config.data.seq_len,
      .tokenizer = corpus.tokenizer,
      .training = batches_from<TokenBatches>(corpus.training, options),
      .validation = consecutive_sequences(
          corpus.validation, {rows_of_eval_batch(config), config.data.seq_len, corpus.vocab_size})};
}

ValidationBatches consecutive_sequences(const Tokens& tokens, const SequenceOptions& options) {
  if (tokens.size() < 2) return {};
  const int64_t length = std::min(options.seq_len, tokens.size() - 1);
  const int64_t scored = (tokens.size() - 1) / length * length;
  const int64_t batch_tokens = std::min(options.batch_size * length, scored);

  const auto make = [=](const Context& context, int64_t index) {
    // The last batch is padded to the same shape, so that it needs no plans of its own.
    std::vector<int32_t> inputs(batch_tokens, 0);
    std::vector<int32_t> targets(batch_tokens, kIgnoredTarget);
    const int64_t first = index * batch_tokens;
    const int64_t count = std::min(batch_tokens, scored - first);
    tokens.read(first, std::span{inputs}.first(count), options.vocab_size);
    tokens.read(first + 1, std::span{targets}.first(count), options.vocab_size);
    const Shape shape{batch_tokens / length, length};
    return Batch{Tensor::from_ints(context, shape, inputs),
                 Tensor::from_ints(context, shape, targets)};
  };
  return {kernels::ceil_div(scored, batch_tokens), make};
}

}  // namespace hs
