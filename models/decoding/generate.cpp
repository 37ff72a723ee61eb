#include "halfstep/generate.h"

#include <algorithm>
#include <optional>
#include <span>

#include "halfstep/graph.h"
#include "models/decoding/sampler.h"
#include "src/base/require.h"

namespace hs {
namespace {

// A long prompt is read in pieces, which bounds the memory of its activations.
constexpr size_t kMostReadAtOnce = 256;
// A GPU draws this many tokens before the host looks at them, so that it seldom waits for the host.
constexpr int64_t kDrawnAtOnce = 8;

/// A sequence that the model reads: a prompt, and then one token at a time by replaying a graph.
class Reader {
 public:
  Reader(const TinyTransformer& model, int64_t window)
      : model_(model),
        cache_(window),
        positions_(arange(model.context(), window)),
        id_(Tensor::zeros(model.context(), {1}, DType::int32)),
        position_(Tensor::zeros(model.context(), {1}, DType::int32)) {}

  int64_t length() const { return length_; }

  // Both return the logits of the next token.

  Tensor start_with(std::span<const int32_t> ids) {
    cache_.clear();
    length_ = std::ssize(ids);
    Tensor logits;
    while (!ids.empty()) {
      const auto piece = ids.first(std::min(ids.size(), kMostReadAtOnce));
      logits = model_.next_logits(
          Tensor::from_ints(model_.context(), {std::ssize(piece)}, {piece.begin(), piece.end()}),
          cache_);
      ids = ids.subspan(piece.size());
    }
    return logits;
  }

  Tensor append(const Tensor& id) {
    id_.copy_from(id);
    position_.copy_from(slice(positions_, length_, length_ + 1));
    ++length_;
    // A failed draw is -1. The sampler is to report that, and not the embedding.
    const auto step = [this] {
      logits_ = model_.next_logits_at(where(lt(id_, 0), 0, id_), position_, cache_);
    };
    if (!graph_ && model_.context().kernels().graph) graph_.emplace(model_.context(), step);
    graph_ ? graph_->replay() : step();
    return logits_;
  }

 private:
  const TinyTransformer& model_;
  KvCache cache_;
  Tensor positions_;
  Tensor id_;
  Tensor position_;
  Tensor logits_;
  std::optional<Graph> graph_;
  int64_t length_ = 0;
};

}  // namespace

std::vector<int32_t> generate(const TinyTransformer& model, const std::vector<int32_t>& prompt,
                              const GenerateOptions& options) {
  require(!prompt.empty(), "generate", "the prompt needs at least one token");
  require(options.max_tokens >= 0, "generate", "max_tokens must be at least 0");
  Sampler sampler{options};
  const int64_t most = model.config().max_seq_len;
  const int64_t window = std::min(most, std::ssize(prompt) + std::min(most, options.max_tokens));
  Reader reader{model, window};
  std::vector<int32_t> text = prompt;
  const auto start_with_last = [&](int64_t count) {
    return reader.start_with(std::span{text}.last(std::min(count, std::ssize(text))));
  };
  const auto answer = [&] { return std::vector(text.begin() + std::ssize(prompt), text.end()); };
  const int64_t at_once = model.context().device().is_cuda() ? kDrawnAtOnce : 1;
  std::vector<Tensor> tokens;
  for (int64_t left = options.max_tokens; left > 0; left -= std::ssize(tokens)) {
    if (tokens.empty()) {
      tokens = {sampler.draw(start_with_last(window))};
    } else if (reader.length() == window) {
      // Sliding by one token would move every position, and so refill the cache for each token.
      tokens = {sampler.draw(start_with_last((window + 1) / 2))};
    } else {
      Tensor last = tokens.back();
      tokens.resize(std::min({at_once, left, window - reader.length()}));
      for (Tensor& token : tokens) last = token = sampler.draw(reader.append(last));
    }
    for (const Tensor& token : tokens) {
      const int32_t id = Sampler::read(token);
      if (std::ranges::count(options.end_tokens, id) > 0) return answer();
      text.push_back(id);
      if (options.on_token) options.on_token(id);
    }
  }
  return answer();
}

}  // namespace hs
