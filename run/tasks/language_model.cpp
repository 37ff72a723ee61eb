#include "run/tasks/language_model.h"

#include "halfstep/ops.h"
#include "kernels/kernel.h"
#include "src/data/token_epochs.h"

namespace hs {

TaskData language_model_data(const Config& config, const Corpus& corpus) {
  const TokenBatchOptions options{.seq_len = config.data.seq_len,
                                  .shuffle = corpus.shuffle,
                                  .seed = static_cast<uint64_t>(config.seed),
                                  .vocab_size = corpus.vocab_size};
  const auto training = [tokens = corpus.training, options](const Context& context, int64_t rows) {
    TokenBatchOptions sized = options;
    sized.batch_size = rows;
    return stream_of(TokenBatches{context, tokens, sized});
  };
  return {
      .description = corpus.description,
      .unit = "tokens",
      .training_size = corpus.training.size(),
      .validation_size = corpus.validation.size(),
      .rows_per_epoch = config.data.path ? sequences_per_epoch(corpus.training.size(), options) : 0,
      .fingerprint = corpus.fingerprint,
      .tokens_per_example = config.data.seq_len,
      .tokenizer = corpus.tokenizer,
      .training = training,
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
