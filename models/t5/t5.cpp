#include "halfstep/t5.h"

#include <cmath>

#include "models/t5/buckets.h"
#include "src/base/limits.h"
#include "src/base/require.h"

namespace hs {
namespace {

// T5 was trained in bf16, and its branches and residual stream pass fp16's largest value. So in
// fp16 they are held this much smaller. Only RMSNorms read the stream, and they undo any scale.
constexpr float kFp16StreamScale = 0x1p-6F;

TransformerConfig checked(const TransformerConfig& c) {
  const T5Config own = t5_config_of(c);
  require(c.vocab_size > 0 && c.dim > 0 && c.layers > 0 && own.decoder_layers > 0 && c.heads > 0 &&
              c.head_width() > 0 && c.mlp_width() > 0,
          "T5",
          "vocab_size, dim, layers, decoder_layers, heads, head_dim and mlp_dim must be positive");
  require(c.kv_head_count() == c.heads, "T5", "kv_heads must equal heads");
  require(c.labels == 0, "T5", "it writes tokens, and has no head for labels");
  require(own.position_buckets >= 4 && own.max_distance > own.position_buckets / 2, "T5",
          "position_buckets must be at least 4, and max_distance over half of it");
  require(own.decoder_layers <= limits::kLayers, "T5", "the decoder's depth is ",
          own.decoder_layers, ", over the limit of ", limits::kLayers);
  require(own.max_distance <= limits::kPositionBuckets, "T5", "the longest bucketed distance is ",
          own.max_distance, ", over the limit of ", limits::kPositionBuckets);
  return c;
}

Tensor scaled(const Tensor& x, float factor) { return factor == 1 ? x : scale(x, factor); }

/// fp32 [batch, length], or [1, length] if all rows stand alike.
Tensor query_positions(const Tensor& ids, const AttentionInputs& inputs) {
  if (inputs.positions) return cast(inputs.positions, DType::fp32);
  return reshape(cast(arange(ids.context(), ids.dim(1)), DType::fp32), {1, -1});
}

/// The row of the position bias for each query and each of `keys` keys: int32 [batch, queries,
/// keys].
Tensor bucket_rows(const Tensor& buckets, const Tensor& queries, int64_t keys) {
  const Tensor places = cast(arange(buckets.context(), keys), DType::fp32);
  const Tensor offsets = sub(places, reshape(queries, {queries.dim(0), -1, 1}));
  const auto reach = static_cast<float>(buckets.size() - 1) / 2;
  const Tensor indices = cast(add_scalar(hs::clamp(offsets, -reach, reach), reach), DType::int32);
  return reshape(gather(buckets, 0, reshape(indices, {-1})), offsets.shape());
}

}  // namespace

T5::T5(const Scope& scope, const TransformerConfig& config)
    : Backbone(scope, checked(config)),
      own_(t5_config_of(config)),
      stream_scale_(scope.parameters().amp().dtype() == DType::fp16 ? kFp16StreamScale : 1),
      tokens_(body_of(scope), "tokens", config.vocab_size, config.dim),
      encoder_(make_half(body_of(scope) / "encoder", false)),
      decoder_(make_half(body_of(scope) / "decoder", true)) {
  add_token_head(scope, tokens_, false);
}

T5::Half T5::make_half(const Scope& scope, bool is_decoder) const {
  const TransformerConfig& c = config();
  const LinearOptions plain{.bias = false};
  const float rate = c.dropout_rates().residual;  // T5 has only one
  const BlockOptions options{
      .width = c.dim,
      .mlp_width = c.mlp_width(),
      .norm_kind = NormKind::rmsnorm,
      .norm = {.eps = c.norm_eps * stream_scale_ * stream_scale_, .feeds_matmul = true},
      .attention =
          {.attention = {.heads = c.heads, .causal = is_decoder, .dropout = rate, .scale = 1},
           .head_width = c.head_width(),
           .qkv = plain,
           .proj = plain,
           .output_scale = stream_scale_},
      .mlp = {c.activation, plain, plain, rate, stream_scale_},
      .dropout = rate,
      .cross_attention = is_decoder};
  std::vector<int32_t> buckets;
  for (int64_t offset = -own_.max_distance; offset <= own_.max_distance; ++offset) {
    buckets.push_back(position_bucket(offset, is_decoder, own_));
  }
  return {{scope, "position_bias", own_.position_buckets, c.heads},
          Tensor::from_ints(context(), {std::ssize(buckets)}, buckets),
          {scope, is_decoder ? own_.decoder_layers : c.layers,
           c.recomputed_of(is_decoder ? own_.decoder_layers : c.layers),
           [&](const Scope& block, int64_t /*layer*/) { return PreNormBlock{block, options}; }},
          {scope, "norm", c.dim, options.norm}};
}

Tensor T5::run(const Half& half, const Tensor& ids, AttentionInputs inputs) const {
  require(ids && ids.rank() == 2 && ids.dim(1) > 0, "T5", "the ",
          &half == &encoder_ ? "inputs" : "decoder_inputs",
          " must be ids [batch, length], with a length of at least 1");
  const int64_t keys = inputs.cache ? inputs.cache.capacity() : ids.dim(1);
  inputs.mask.bias =
      permute(half.position_bias(bucket_rows(half.buckets, query_positions(ids, inputs), keys)),
              {0, 3, 1, 2});
  const float rate = config().dropout_rates().residual;
  const BlockState state =
      half.blocks({dropout(scaled(tokens_(ids), stream_scale_), rate), Tensor{}}, inputs);
  return dropout(half.norm(state[0], state[1], rate).normalized, rate);
}

Tensor T5::hidden_states(const Batch& batch) const {
  require_extras(batch, "T5", {"lengths", "decoder_inputs"});
  const Tensor lengths = batch.find("lengths");
  return run(encoder_, batch.inputs, {.mask = {.query_lengths = lengths, .key_lengths = lengths}});
}

Tensor T5::decode(const Tensor& ids, const AttentionInputs& inputs) const {
  require(inputs.source || inputs.source_cache, "T5",
          "the decoder needs a source for each row; call generate_answers, or read_sources first");
  const Tensor states = run(decoder_, ids, inputs);
  return own_.scale_head ? scale(states, 1 / std::sqrt(static_cast<float>(config().dim))) : states;
}

// The targets' padding comes after them, where the causal mask hides it.
Tensor T5::head_inputs(const Batch& batch) const {
  return decode(batch.at("decoder_inputs"),
                {.source = hidden_states(batch), .source_lengths = batch.find("lengths")});
}

}  // namespace hs
