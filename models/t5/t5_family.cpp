#include "models/t5/t5_family.h"

#include "models/hugging_face/config_fields.h"
#include "src/base/require.h"

namespace hs::hugging_face {
namespace {

/// transformers works out `dense_act_fn` and `is_gated_act`, but takes those that it is given.
Activation read_activation(const JsonInput& json) {
  constexpr std::string_view kGated = "gated-";
  const JsonInput both = json["feed_forward_proj"];
  const JsonInput function = json["dense_act_fn"];
  const std::string kind = both ? both.text() : "relu";
  if (!json["is_gated_act"].flag(kind.starts_with(kGated))) {
    return activation_or(function ? function : both, "relu");
  }
  const std::string gate = function ? function.text() : kind;
  if (gate == "gated-gelu" || gate == "gelu_new" || gate == "gated-gelu_new")
    return Activation::geglu;
  if (gate != "gated-silu" && gate != "silu")
    (function ? function : both).reject("which is not supported with a gate");
  return Activation::swiglu;
}

TransformerConfig read_config(const JsonInput& json) {
  require_flag(json["is_decoder"], false);
  const int64_t layers = size_or(json["num_layers"], 6);
  const int64_t heads = size_or(json["num_heads"], 8);
  const JsonInput bucket_count = json["relative_attention_num_buckets"];
  const int64_t buckets = bucket_count ? bucket_count.integer(4) : 32;
  const JsonInput distance = json["relative_attention_max_distance"];
  if (size_or(distance, 128) <= buckets / 2)
    distance.reject(concatenate("but must be over ", buckets / 2));
  const JsonInput start = json["decoder_start_token_id"];
  // Version 5 of transformers says that every T5 is tied, and tells Flan-T5 by its unscaled head.
  const bool is_tied = json["tie_word_embeddings"].flag(true);
  const bool is_scaled = json["scale_decoder_outputs"].flag(is_tied);
  return {.vocab_size = size_or(json["vocab_size"], 32128),
          .dim = size_or(json["d_model"], 512),
          .layers = layers,
          .heads = heads,
          .kv_heads = heads,
          .mlp_dim = size_or(json["d_ff"], 2048),
          .norm = NormKind::rmsnorm,
          .norm_eps = number_or(json["layer_norm_epsilon"], 1e-6F),
          .activation = read_activation(json),
          .position = Position::none,
          .max_seq_len = size_or(json["n_positions"], 512),
          .causal = false,
          .bias = false,
          .tie_embeddings = is_tied && is_scaled,
          .head_dim = size_or(json["d_kv"], 64),
          .architecture = Architecture::t5,
          .decoder_layers = size_or(json["num_decoder_layers"], layers),
          .position_buckets = buckets,
          .max_distance = size_or(distance, 128),
          .start_token = start ? start.integer() : 0,
          .scale_head = is_scaled};
}

void fit_to_tensors(const JsonInput& json, const StoredShapes& stored, TransformerConfig& config) {
  if (json["tie_word_embeddings"].flag(true) && !stored.contains(kHead))
    config.tie_embeddings = true;
  if (config.query_width() == config.dim) config.head_dim = 0;
}

void link_attention(Links& links, const TransformerConfig& c, const std::string& theirs,
                    const std::string& ours, bool is_packed) {
  const int64_t inner = c.query_width();
  int64_t first_row = 0;
  for (const char* part : {".q", ".k", ".v"}) {
    links.linear(theirs + part, ours + (is_packed ? ".qkv" : part), c.dim, inner, first_row);
    if (is_packed) first_row += inner;
  }
  links.linear(theirs + ".o", ours + ".proj", inner, c.dim);
}

void link_mlp(Links& links, const TransformerConfig& c, const std::string& theirs,
              const std::string& ours) {
  const int64_t width = c.mlp_width();
  if (is_gated(c.activation)) {
    links.linear(theirs + ".wi_0", ours + ".up", c.dim, width);
    links.linear(theirs + ".wi_1", ours + ".up", c.dim, width, width);
  } else {
    links.linear(theirs + ".wi", ours + ".up", c.dim, width);
  }
  links.linear(theirs + ".wo", ours + ".down", width, c.dim);
}

void link_stack(Links& links, const TransformerConfig& c, bool is_decoder) {
  const std::string stack = is_decoder ? "decoder" : "encoder";
  links.add({stack + ".block.0.layer.0.SelfAttention.relative_attention_bias.weight",
             stack + ".position_bias.weight",
             {c.position_buckets, c.heads}});
  for (int64_t i = 0; i < (is_decoder ? c.decoder_layers : c.layers); ++i) {
    const std::string theirs = concatenate(stack, ".block.", i, ".layer.");
    const std::string ours = concatenate(stack, ".blocks.", i);
    links.norm(theirs + "0.layer_norm", ours + ".norm1");
    link_attention(links, c, theirs + "0.SelfAttention", ours + ".attn", true);
    if (is_decoder) {
      links.norm(theirs + "1.layer_norm", ours + ".cross.norm");
      link_attention(links, c, theirs + "1.EncDecAttention", ours + ".cross", false);
    }
    const std::string last = theirs + (is_decoder ? '2' : '1');
    links.norm(last + ".layer_norm", ours + ".norm2");
    link_mlp(links, c, last + ".DenseReluDense", ours + ".mlp");
  }
  links.norm(stack + ".final_layer_norm", stack + ".norm");
}

std::vector<Link> links_of(const TransformerConfig& c) {
  Links links{c, {}};
  links.table("shared", "tokens", c.vocab_size);
  link_stack(links, c, false);
  link_stack(links, c, true);
  return std::move(links).with_head();
}

Json write_config(const TransformerConfig& c) {
  const char* gated = c.activation == Activation::geglu ? "gated-gelu" : "gated-silu";
  return {{"architectures", {"T5ForConditionalGeneration"}},
          {"is_encoder_decoder", true},
          {"d_model", c.dim},
          {"d_kv", c.head_width()},
          {"d_ff", c.mlp_width()},
          {"num_layers", c.layers},
          {"num_decoder_layers", c.decoder_layers},
          {"num_heads", c.heads},
          {"n_positions", c.max_seq_len},
          {"relative_attention_num_buckets", c.position_buckets},
          {"relative_attention_max_distance", c.max_distance},
          {"layer_norm_epsilon", number(c.norm_eps)},
          {"feed_forward_proj", is_gated(c.activation) ? gated : their_name_of(c.activation)},
          {"decoder_start_token_id", c.start_token},
          {"scale_decoder_outputs", c.scale_head}};
}

/// The first T5s hold a position bias for cross-attention, which no release has ever used.
bool is_spare(const std::string& name) {
  return name.ends_with(".EncDecAttention.relative_attention_bias.weight");
}

}  // namespace

const Family kT5{
    .model_type = "t5",
    .prefix = "",
    .read_config = read_config,
    .links = links_of,
    .exports = [](const TransformerConfig& c) { return c.architecture == Architecture::t5; },
    .write_config = write_config,
    .fit_to_tensors = fit_to_tensors,
    .is_spare = is_spare};

}  // namespace hs::hugging_face
