#include "halfstep/generate.h"

#include <algorithm>
#include <optional>
#include <span>

#include "halfstep/graph.h"
#include "src/base/host_random.h"
#include "src/base/require.h"
#include "src/generation/logit_rules.h"

namespace hs {
namespace {

using Ids = std::vector<int32_t>;

// A long prompt is read in pieces, which bounds the memory of its activations.
constexpr size_t kMostReadAtOnce = 256;
// A GPU draws this many tokens before the host looks at them, so that it seldom waits for the host.
constexpr int64_t kDrawnAtOnce = 8;
// Sources are padded to a multiple of this, so that the kernels meet few shapes.
constexpr int64_t kSourceLengthStep = 16;
// Most answers are short, so their cache starts with this capacity and doubles when it is full.
constexpr int64_t kFirstAnswerCapacity = 64;

/// Writes rows of tokens. After their prompt, each step is the replay of a graph.
class Writer {
 public:
  Writer(const Backbone& model, int64_t rows, int64_t capacity, Ids prompt,
         const GenerateOptions& options)
      : model_(model),
        options_(options),
        prompt_(std::move(prompt)),
        random_(rows, HostRandom{options.seed, RandomUse::sampling}),
        written_(rows),
        has_ended_(rows),
        cache_(capacity),
        ids_(Tensor::zeros(model.context(), {rows, 1}, DType::int32)),
        positions_(Tensor::zeros(model.context(), {rows}, DType::int32)) {
    require(options.temperature >= 0, "generate", "temperature is ", options.temperature,
            ", but must be at least 0");
    require(options.top_p > 0 && options.top_p <= 1, "generate", "top_p is ", options.top_p,
            ", but must be above 0 and at most 1");
    require(options.max_tokens >= 0 && options.top_k >= 0 && options.vocab_size > 0, "generate",
            "max_tokens and top_k must be at least 0, and vocab_size at least 1");
    require(options.repetition_penalty > 0, "generate", "repetition_penalty is ",
            options.repetition_penalty, ", but must be above 0");
    require(std::ssize(prompt_) < options.max_length, "generate", "the prompt has ", prompt_.size(),
            " tokens, which leaves no room under the generation config's max_length of ",
            options.max_length, "; --max-tokens overrules that");
  }

  const std::vector<Ids>& written() const { return written_; }
  bool is_done() const { return steps_left() == 0 || std::ranges::min(has_ended_); }
  KvCache& cache() { return cache_; }

  Ids text_of(int64_t row) const {
    Ids text = prompt_;
    text.insert(text.end(), written_[row].begin(), written_[row].end());
    return text;
  }

  /// Gives every row `prompt` in place of what it has read, and draws the token after it.
  void start_with(std::span<const int32_t> prompt) {
    cache_.clear();
    length_ = std::ssize(prompt);
    Tensor logits;
    while (!prompt.empty()) {
      const auto piece = prompt.first(std::min(prompt.size(), kMostReadAtOnce));
      const Tensor ids =
          Tensor::from_ints(model_.context(), {std::ssize(piece)}, {piece.begin(), piece.end()});
      logits = model_.next_logits(broadcast_to(ids, {rows(), ids.size()}), cache_);
      prompt = prompt.subspan(piece.size());
    }
    take(draw(logits));
  }

  /// Goes on until every row is done, or the cache is full.
  void write() {
    const int64_t at_once =
        model_.context().device().is_cuda() && !has_logit_rules(options_) ? kDrawnAtOnce : 1;
    if (!counting_ || counting_.dim(0) != cache_.capacity()) {
      const Tensor places = reshape(arange(model_.context(), cache_.capacity()), {-1, 1});
      counting_ = broadcast_to(places, {cache_.capacity(), rows()});
      graph_.reset();
    }
    while (!is_done() && length_ < cache_.capacity()) {
      std::vector<std::vector<Tensor>> steps(
          std::min({at_once, steps_left(), cache_.capacity() - length_}));
      for (std::vector<Tensor>& tokens : steps) tokens = draw(read_newest());
      for (const std::vector<Tensor>& tokens : steps) take(tokens);
    }
  }

 private:
  int64_t rows() const { return std::ssize(written_); }
  int64_t steps_left() const { return options_.most_after(std::ssize(prompt_)) - steps_; }

  Tensor read_newest() {
    positions_.copy_from(reshape(slice(counting_, length_, length_ + 1), {-1}));
    ++length_;
    // A failed draw is -1. `take` is to report that, and not the embedding.
    const auto step = [this] {
      logits_ = model_.next_logits_at(where(lt(ids_, 0), 0, ids_), positions_, cache_);
    };
    if (!graph_ && model_.context().kernels().graph) graph_.emplace(model_.context(), step);
    graph_ ? graph_->replay() : step();
    return logits_;
  }

  Tensor under_rules(const Tensor& logits, int64_t row) const {
    if (!has_logit_rules(options_)) return logits;
    std::vector<float> values = logits.to_floats();
    apply_logit_rules(options_, text_of(row), std::ssize(written_[row]), values);
    return Tensor::from_floats(model_.context(), logits.shape(), values);
  }

  /// Tokens are drawn where their logits are, with no wait for them.
  std::vector<Tensor> draw(const Tensor& logits) {
    const int64_t classes = std::min(logits.dim(1), options_.vocab_size);
    std::vector<Tensor> tokens(written_.size());
    for (int64_t row = 0; row < rows(); ++row) {
      if (has_ended_[row]) continue;
      tokens[row] = sample_class(
          under_rules(slice(reshape(slice(logits, row, row + 1), {-1}), 0, classes), row),
          random_[row].fraction(), {options_.temperature, options_.top_k, options_.top_p});
      reshape(slice(ids_, row, row + 1), {1}).copy_from(tokens[row]);
    }
    return tokens;
  }

  void take(const std::vector<Tensor>& tokens) {
    ++steps_;
    for (size_t row = 0; row < tokens.size(); ++row) {
      if (has_ended_[row]) continue;
      const int32_t id = tokens[row].to_ints()[0];
      if (id < 0) throw Error{"generate: the model's logits are not finite"};
      has_ended_[row] = std::ranges::count(options_.end_tokens, id) > 0;
      if (has_ended_[row]) continue;
      written_[row].push_back(id);
      if (options_.on_token) options_.on_token(id);
    }
  }

  const Backbone& model_;
  const GenerateOptions& options_;
  Ids prompt_;
  std::vector<HostRandom> random_;
  std::vector<Ids> written_;
  std::vector<bool> has_ended_;
  int64_t steps_ = 0;

  KvCache cache_;
  int64_t length_ = 0;
  Tensor counting_;  // [capacity, rows]: the positions of each step
  Tensor ids_;
  Tensor positions_;
  Tensor logits_;
  std::optional<Graph> graph_;
};

Batch batch_of(const Context& context, const std::vector<Ids>& sources) {
  Ids lengths;
  for (const Ids& source : sources) {
    require(!source.empty(), "generate", "a source needs at least one token");
    lengths.push_back(static_cast<int32_t>(source.size()));
  }
  const int64_t rows = std::ssize(sources);
  const int64_t steps = (std::ranges::max(lengths) + kSourceLengthStep - 1) / kSourceLengthStep;
  const int64_t length = steps * kSourceLengthStep;
  Ids ids(rows * length);
  for (int64_t i = 0; i < rows; ++i) std::ranges::copy(sources[i], ids.begin() + (i * length));
  return {.inputs = Tensor::from_ints(context, {rows, length}, ids),
          .extras = {{"lengths", Tensor::from_ints(context, {rows}, lengths)}}};
}

}  // namespace

Ids generate(const Backbone& model, const Ids& prompt, const GenerateOptions& options) {
  require(!prompt.empty(), "generate", "the prompt needs at least one token");
  const int64_t most = model.config().max_seq_len;
  const int64_t window = std::min(most, std::ssize(prompt) + std::min(most, options.max_tokens));
  Writer writer{model, 1, window, prompt, options};
  // Sliding by one token would move every position, and so refill the cache for each token.
  for (int64_t kept = window; !writer.is_done(); kept = (window + 1) / 2) {
    const Ids text = writer.text_of(0);
    writer.start_with(std::span{text}.last(std::min(kept, std::ssize(text))));
    writer.write();
  }
  return writer.written()[0];
}

std::vector<Ids> generate_answers(const Backbone& model, const std::vector<Ids>& sources,
                                  const GenerateOptions& options) {
  const std::optional<int32_t> start = model.start_token();
  if (!start) refuse("generate_answers", "the model has no encoder and decoder; call generate");
  if (sources.empty()) return {};
  Writer writer{model, std::ssize(sources), kFirstAnswerCapacity, {*start}, options};
  if (writer.is_done()) return writer.written();
  model.read_sources(batch_of(model.context(), sources), writer.cache());
  writer.start_with(Ids{*start});
  for (writer.write(); !writer.is_done(); writer.write()) {
    writer.cache().grow(writer.cache().capacity());
  }
  return writer.written();
}

}  // namespace hs
