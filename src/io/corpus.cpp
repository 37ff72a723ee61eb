#include "src/io/corpus.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "halfstep/error.h"
#include "src/io/host_random.h"
#include "src/tensor/require.h"

namespace hs {
namespace {

constexpr int64_t kMarkovTrainingTokens = 1 << 23;
constexpr int64_t kMarkovValidationTokens = 1 << 15;
constexpr int kSuccessors = 4;

/// Each token is followed by one of four others, with probabilities 1/2, 1/4, 1/8 and 1/8.
Tokens markov_chain(const Config& config, int64_t size) {
  const int64_t vocabulary = config.model.vocab_size;
  if (vocabulary < kSuccessors) {
    config.reject("model.vocab_size", "must be at least 4 for markov data");
  }
  HostRandom random{static_cast<uint64_t>(config.seed), RandomUse::synthetic_data};
  std::vector<std::array<int32_t, kSuccessors>> successors(vocabulary);
  for (auto& four : successors) {
    four.fill(-1);
    for (int filled = 0; filled < kSuccessors;) {
      const auto candidate = static_cast<int32_t>(random.below(vocabulary));
      if (std::ranges::count(four, candidate) == 0) four[filled++] = candidate;
    }
  }
  std::vector<int32_t> ids(size);
  for (int64_t i = 1; i < size; ++i) {
    ids[i] = successors[ids[i - 1]][std::min(std::countr_zero(random.bits()), kSuccessors - 1)];
  }
  return Tokens{std::move(ids)};
}

Corpus markov_corpus(const Config& config) {
  const int64_t split = std::max(kMarkovTrainingTokens, config.data.seq_len + 1);
  const Tokens chain = markov_chain(config, split + kMarkovValidationTokens);
  return {.training = chain.slice(0, split),
          .validation = config.data.val_fraction > 0 ? chain.slice(split, chain.size()) : Tokens{},
          .shuffle = config.data.shuffle,
          .description = concatenate("a synthetic Markov chain of entropy ", kMarkovEntropy)};
}

Corpus fixed_batch_corpus(const Config& config) {
  HostRandom random{static_cast<uint64_t>(config.seed), RandomUse::synthetic_data};
  std::vector<int32_t> ids(config.data.batch_size * config.data.seq_len + 1);
  for (int32_t& id : ids) id = static_cast<int32_t>(random.below(config.model.vocab_size));
  return {.training = Tokens{std::move(ids)}, .description = "one fixed random batch"};
}

Tokens read_text(const Config& config, const std::string& key, const std::filesystem::path& path,
                 std::vector<std::string>& warnings) {
  Tokens tokens;
  try {
    tokens = Tokens::from_text_file(path);
  } catch (const InputError& error) {
    config.reject(key, concatenate("must be a text file; ", error.what()));
  }
  bool has_nul = false;
  for (int64_t offset = 0; offset < tokens.size(); ++offset) {
    const int32_t id = tokens[offset];
    has_nul |= id == 0;
    if (id < config.model.vocab_size) continue;
    config.reject("model.vocab_size",
                  concatenate("is ", config.model.vocab_size, ", but ", path.string(),
                              " has token ", id, " at offset ", offset, "; try auto"));
  }
  if (has_nul) {
    warnings.push_back(
        path.string() +
        " has NUL bytes, so it may not be UTF-8 text; each byte is taken as a token");
  }
  return tokens;
}

Corpus text_corpus(const Config& config, const std::filesystem::path& path) {
  const DataConfig& data = config.data;
  Corpus corpus{.shuffle = data.shuffle, .description = path.string() + ", as bytes"};
  const Tokens all = read_text(config, "data.path", path, corpus.warnings);
  const double fraction = data.val_path ? 0 : data.val_fraction;
  const int64_t split = all.size() - std::llround(static_cast<double>(all.size()) * fraction);
  corpus.training = all.slice(0, split);
  corpus.validation = all.slice(split, all.size());
  if (split <= data.seq_len) {
    config.reject("data.path",
                  concatenate("gives ", split, " tokens to train on, but one sequence takes ",
                              data.seq_len + 1, "; use more text or a lower data.seq_len"));
  }
  if (fraction > 0 && corpus.validation.size() < 2) {
    config.reject("data.val_fraction",
                  "leaves under 2 tokens to validate on; raise it, or set it to 0");
  }
  return corpus;
}

Corpus synthetic_corpus(const Config& config) {
  return config.data.synthetic == Synthetic::markov ? markov_corpus(config)
                                                    : fixed_batch_corpus(config);
}

}  // namespace

Corpus load_corpus(const Config& config) {
  const DataConfig& data = config.data;
  Corpus corpus = data.path ? text_corpus(config, *data.path) : synthetic_corpus(config);
  if (data.val_path) {
    corpus.validation = read_text(config, "data.val_path", *data.val_path, corpus.warnings);
    if (corpus.validation.size() < 2) config.reject("data.val_path", "has under 2 tokens");
  }
  if (!config.model.causal && (data.path || data.synthetic == Synthetic::markov)) {
    corpus.warnings.emplace_back(
        "model.causal is false, so each position can see the token that it must predict; the loss "
        "will look better than the model is");
  }
  return corpus;
}

}  // namespace hs
