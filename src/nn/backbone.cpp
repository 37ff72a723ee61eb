#include "halfstep/backbone.h"

#include <array>

#include "halfstep/autograd.h"
#include "src/base/nearest.h"
#include "src/base/require.h"
#include "src/base/text.h"

namespace hs {
namespace {

/// Ours and other libraries' names for what a model reads, in lower case and without separators.
constexpr std::array<std::string_view, 22> kModelsExtras{"lengths",
                                                         "positions",
                                                         "documents",
                                                         "tokentypes",
                                                         "decoderinputs",
                                                         "attentionmask",
                                                         "attnmask",
                                                         "mask",
                                                         "inputmask",
                                                         "paddingmask",
                                                         "keypaddingmask",
                                                         "srckeypaddingmask",
                                                         "decoderattentionmask",
                                                         "seqlens",
                                                         "cuseqlens",
                                                         "positionids",
                                                         "documentids",
                                                         "tokentypeids",
                                                         "segmentids",
                                                         "inputids",
                                                         "decoderinputids",
                                                         "inputsembeds"};

bool is_meant_for_a_model(const std::string& extra) {
  std::string name = in_lower_case(extra);
  std::erase_if(name, [](char c) { return c == '_' || c == '-' || c == ' '; });
  return std::ranges::any_of(kModelsExtras, [&](std::string_view known) {
    const bool is_misspelled =
        edit_distance(name, known) == 1 || std::ranges::is_permutation(name, known);
    return name == known || (known != "mask" && is_misspelled);
  });
}

}  // namespace

void Backbone::require_extras(const Batch& batch, const char* who,
                              const std::vector<std::string>& taken) {
  for (const auto& [name, tensor] : batch.extras) {
    require(!tensor || std::ranges::count(taken, name) > 0 || !is_meant_for_a_model(name), who,
            "it would not read the batch's ", name, "; the extras that it takes are ",
            listed(taken), ". If the tensor is for the program's own use, give it another name");
  }
}

Backbone::Backbone(const Scope& scope, TransformerConfig config)
    : config_(std::move(config)), context_(scope.context()), prefix_(scope.path("")) {}

void Backbone::add_token_head(const Scope& scope, const Embedding& tokens, bool bias) {
  if (config_.tie_embeddings) {
    head_.emplace(tokens);
    return;
  }
  head_ = Linear{body_of(scope), "head", config_.dim, config_.vocab_size, {.bias = bias}};
  scope.mark_as_table("head.weight");
  scope.set_projections("head", {{LoraTarget::head, "head", 0, config_.vocab_size, false}});
}

void Backbone::add_classifier(const Scope& scope, bool bias) {
  head_ = Linear{
      scope.owned_by(Owner::classifier), kClassifier, config_.dim, config_.labels, {.bias = bias}};
  scope.mark_as_table(concatenate(kClassifier, ".weight"));
}

const Linear& Backbone::head() const {
  if (!head_) refuse("the model", "its config has no labels, so it has no head to classify with");
  return *head_;
}

Tensor Backbone::logits(const Batch& batch) const { return head()(head_inputs(batch)); }

Tensor Backbone::loss(const Batch& batch) const {
  if (config_.head == HeadKind::several_labels)
    return binary_cross_entropy(logits(batch), batch.targets);
  if (config_.labels == 1) return mse_loss(reshape(logits(batch), {-1}), batch.targets);
  return head().loss(head_inputs(batch), batch.targets);
}

void Backbone::add_adapters(const Scope& scope, const LoraOptions& options) {
  require(scope.path("") == prefix_, "LoRA", "the model was made under another scope");
  attach_adapters(scope, options);
  identity_ = std::make_shared<char>();  // a cache from before holds another model's keys
}

Tensor Backbone::decode(const Tensor& /*ids*/, const AttentionInputs& /*inputs*/) const {
  refuse("next_logits", "only a causal model can continue a sequence");
}

void Backbone::read_sources(const Batch& sources, KvCache& cache) const {
  const Inference inference{context_};
  const Tensor source = hidden_states(sources);
  const int64_t rows = source.dim(0);
  const Tensor ids = Tensor::zeros(context_, {rows, 1}, DType::int32);
  cache.clear();
  claim(cache, ids);
  cache.source_pages_ = {rows, source.dim(1)};
  const Tensor lengths = sources.find("lengths");
  cache.source_lengths_ =
      lengths ? lengths
              : Tensor::from_ints(context_, {rows},
                                  std::vector(rows, static_cast<int32_t>(source.dim(1))));
  decode(ids, {.source = source,
               .cache = {&cache.pages_},
               .source_cache = {&cache.source_pages_, cache.source_lengths_}});
}

int64_t Backbone::claim(KvCache& cache, const Tensor& ids) const {
  require(config_.labels == 0, "next_logits", "a model with labels does not write tokens");
  require(ids && (ids.rank() == 1 || ids.rank() == 2) && ids.size() > 0, "next_logits",
          "the ids must have the shape [length] or [batch, length]");
  const int64_t rows = ids.size() / ids.dim(-1);
  if (cache.model_ == identity_ && cache.pages_.count() == rows) return rows;
  require(cache.length() == 0, "next_logits", "the cache holds ",
          cache.model_ == identity_ ? "another batch's" : "another model's",
          " keys and values; clear it first");
  cache.model_ = identity_;
  cache.pages_ = {rows, cache.capacity()};
  cache.source_lengths_ = {};
  return rows;
}

Tensor Backbone::logits_after(const Tensor& ids, const Tensor& positions, const Tensor& lengths,
                              KvCache& cache) const {
  const Inference inference{context_};
  const int64_t rows = lengths.size();
  const int64_t length = ids.dim(-1);
  AttentionInputs inputs{
      .positions = positions,
      .cache = {&cache.pages_,
                lengths,
                {},
                length == 1 ? lengths : slice_axis(positions, 1, length - 1, length)}};
  if (cache.source_lengths_) inputs.source_cache = {&cache.source_pages_, cache.source_lengths_};
  const Tensor states = decode(reshape(ids, {rows, length}), inputs);
  const Tensor last = length == 1 ? states : slice_axis(states, 1, length - 1, length);
  return head()(reshape(last, ids.rank() == 1 ? Shape{-1} : Shape{rows, -1}));
}

Tensor Backbone::next_logits(const Tensor& ids, KvCache& cache) const {
  const int64_t rows = claim(cache, ids);
  const int64_t past = cache.length();
  const int64_t end = past + ids.dim(-1);
  require(end <= cache.capacity(), "next_logits", "cannot put ", ids.dim(-1), " tokens after ",
          past, " in a cache for ", cache.capacity());
  require(config_.position != Position::learned || start_token() || end <= config_.max_seq_len,
          "next_logits", "the text would have ", end, " tokens, but max_seq_len is ",
          config_.max_seq_len);
  const int64_t short_length = config_.inputs().short_length;
  require(past == 0 || past > short_length || end <= short_length, "next_logits", "past ",
          short_length,
          " tokens, LongRoPE changes every key; clear the cache and read the whole text again");
  const Tensor places = slice(arange(context_, end), past, end);
  Tensor logits = logits_after(ids, broadcast_to(places, {rows, end - past}),
                               broadcast_to(slice(places, 0, 1), {rows}), cache);
  cache.length_ = end;
  return logits;
}

Tensor Backbone::next_logits_at(const Tensor& ids, const Tensor& positions, KvCache& cache) const {
  require(ids && positions && ids.rank() > 0 && ids.dim(-1) == 1 && positions.size() == ids.size(),
          "next_logits_at", "each row needs one id and one position");
  const int64_t rows = claim(cache, ids);
  return logits_after(ids, reshape(positions, {rows, 1}), reshape(positions, {rows}), cache);
}

}  // namespace hs
