#include "run/data/corpus.h"

#include <algorithm>
#include <cmath>

#include "halfstep/ops.h"
#include "kernels/kernel.h"
#include "run/config/doubts.h"
#include "run/data/synthetic.h"
#include "src/base/require.h"
#include "src/data/text_encoding.h"
#include "src/data/token_epochs.h"

namespace hs {
namespace {

// Past this, a corpus would take long to read through; its ids are checked as batches take them.
constexpr int64_t kMostCheckedAtStart = 1 << 28;
// With no text there are no characters to count. This is as many as Shakespeare has.
constexpr int64_t kSyntheticCharacters = 65;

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
  const size_t more = files.inputs.size() - 1;
  const std::string first = files.inputs.front().path();
  return more == 0 ? first : concatenate(first, " and ", more, " more file", more == 1 ? "" : "s");
}

class CorpusLoader {
 public:
  CorpusLoader(const Config& config, const RunFiles& files, const Logger& log)
      : config_(config),
        data_(config.data),
        log_(log),
        training_(files.training),
        validation_(files.validation) {}

  Corpus load(const std::optional<Tokenizer>& tokenizer) const {
    Corpus corpus =
        data_.path
            ? split(read("data.path", training_, tokenizer))
            : synthetic_corpus(config_, named_vocabulary(tokenizer).value_or(kSyntheticCharacters));
    corpus.tokenizer = tokenizer;
    if (data_.val_path) {
      corpus.validation = read("data.val_path", validation_, tokenizer);
      if (corpus.validation.size() < 2) {
        config_.reject("data.val_path", "has under 2 tokens, in " + names_of(validation_));
      }
    }
    settle_vocabulary(corpus);
    limit_validation(corpus.validation);
    if (!config_.model.causal && (data_.path || data_.synthetic == Synthetic::markov)) {
      warn(
          "model.causal is false, so each position can see the token that it must predict; the "
          "loss will look better than the model is");
    }
    return corpus;
  }

 private:
  void warn(const std::string& message) const { log_(LogLevel::warning, message); }

  Tokens read(const std::string& key, const DataFiles& files,
              const std::optional<Tokenizer>& tokenizer) const {
    return blaming(config_, key, [&] { return read_tokens(files, tokenizer, log_); });
  }

  Corpus split(const Tokens& all) const {
    const double fraction = data_.val_path ? 0 : data_.val_fraction;
    const int64_t kept = all.size() - std::llround(static_cast<double>(all.size()) * fraction);
    if (kept <= data_.seq_len) {
      config_.reject("data.path",
                     concatenate("gives ", kept, " tokens to train on, but one sequence takes ",
                                 data_.seq_len + 1, "; use more text than ", names_of(training_),
                                 ", or a lower data.seq_len"));
    }
    if (fraction > 0 && all.size() - kept < 2) {
      config_.reject("data.val_fraction", "leaves under 2 tokens of " + names_of(training_) +
                                              " to validate on; raise it, or set it to 0");
    }
    const size_t files = training_.inputs.size();
    return {.training = all.slice(0, kept),
            .validation = all.slice(kept, all.size()),
            .shuffle = data_.shuffle,
            .description = concatenate(files, training_.are_tokens ? " token file" : " text file",
                                       files == 1 ? "" : "s", ", from ",
                                       training_.inputs.front().path().string())};
  }

  std::optional<int64_t> named_vocabulary(const std::optional<Tokenizer>& tokenizer) const {
    if (config_.model.vocab_size != Config::kAuto) return config_.model.vocab_size;
    return tokenizer ? std::optional{tokenizer->vocab_size()} : std::nullopt;
  }

  void settle_vocabulary(Corpus& corpus) const {
    const std::optional<int64_t> named =
        data_.path ? named_vocabulary(corpus.tokenizer) : corpus.vocab_size;
    int32_t largest = 0;
    try {
      for (const Tokens* tokens : {&corpus.training, &corpus.validation}) {
        const int64_t count =
            named ? std::min(tokens->size(), kMostCheckedAtStart) : tokens->size();
        largest = std::max(largest, largest_id(*tokens, count, named.value_or(INT32_MAX)));
      }
    } catch (const InputError& error) {
      const bool free = config_.model.vocab_size != Config::kAuto && !config_.init_from;
      config_.reject("model.vocab_size",
                     concatenate("is too small: ", error.what(), free ? "; try auto" : ""));
    }
    corpus.vocab_size = named.value_or(largest + 1);
  }

  void limit_validation(Tokens& validation) const {
    const int64_t batch = data_.batch_size * data_.seq_len;
    if (config_.eval_batches > 0 && (validation.size() - 1) / batch >= config_.eval_batches) {
      validation = validation.slice(0, config_.eval_batches * batch + 1);
    }
  }

  const Config& config_;
  const DataConfig& data_;
  const Logger& log_;
  const DataFiles& training_;
  const DataFiles& validation_;
};

}  // namespace

Corpus load_corpus(const Config& config, const RunFiles& files, const Logger& log,
                   const ModelsTokenizer& models) {
  Corpus corpus =
      CorpusLoader{config, files, log}.load(choose_tokenizer(config, files, models, nullptr, log));
  corpus.fingerprint = files.fingerprint();
  return corpus;
}

TaskData text_data(Config& config, const RunFiles& files, const ModelsTokenizer& tokenizer,
                   const Logger& log) {
  const DataConfig& data = config.data;
  warn_of_idle_keys({{"data.fields", !data.fields.empty()},
                     {"data.train_on", data.train_on != TrainOn::answers},
                     {"data.packing", !data.packing},
                     {"data.date", data.date.has_value()}},
                    "is for records, but the data is read as text", log);
  const Corpus corpus = load_corpus(config, files, log, tokenizer);
  config.model.vocab_size = corpus.vocab_size;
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
          corpus.validation, {config.data.batch_size, config.data.seq_len, corpus.vocab_size})};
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
