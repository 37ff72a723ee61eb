#include "models/hugging_face.h"

namespace hs::hugging_face {
namespace {

class Links {
 public:
  explicit Links(const TransformerConfig& config) : config_(config) {}

  void table(const std::string& theirs, const std::string& ours, int64_t rows) {
    add({theirs + ".weight", ours + ".weight", {rows, config_.dim}});
  }

  void norm(const std::string& theirs, const std::string& ours) {
    add({theirs + ".weight", ours + ".weight", {config_.dim}});
    if (!is_llama(config_)) add({theirs + ".bias", ours + ".bias", {config_.dim}});
  }

  void linear(const std::string& theirs, const std::string& ours, int64_t inputs, int64_t outputs,
              int64_t first_row = 0) {
    add({theirs + ".weight", ours + ".weight", {outputs, inputs}, first_row, !is_llama(config_)});
    if (config_.bias || !is_llama(config_)) {
      add({theirs + ".bias", ours + ".bias", {outputs}, first_row});
    }
  }

  std::vector<Link> with_head() && {
    if (!config_.tie_embeddings) {
      links_.push_back({kHead, "head.weight", {config_.vocab_size, config_.dim}});
    }
    return std::move(links_);
  }

 private:
  void add(Link link) {
    link.theirs.insert(0, prefix_of(config_));
    links_.push_back(std::move(link));
  }

  const TransformerConfig& config_;
  std::vector<Link> links_;
};

std::vector<Link> gpt2_links(const TransformerConfig& c) {
  Links links{c};
  links.table("wte", "tokens", c.vocab_size);
  links.table("wpe", "positions", c.max_seq_len);
  for (int64_t i = 0; i < c.layers; ++i) {
    const std::string theirs = "h." + std::to_string(i);
    const std::string ours = "blocks." + std::to_string(i);
    links.norm(theirs + ".ln_1", ours + ".norm1");
    links.linear(theirs + ".attn.c_attn", ours + ".attn.qkv", c.dim, 3 * c.dim);
    links.linear(theirs + ".attn.c_proj", ours + ".attn.proj", c.dim, c.dim);
    links.norm(theirs + ".ln_2", ours + ".norm2");
    links.linear(theirs + ".mlp.c_fc", ours + ".mlp.up", c.dim, c.mlp_width());
    links.linear(theirs + ".mlp.c_proj", ours + ".mlp.down", c.mlp_width(), c.dim);
  }
  links.norm("ln_f", "norm");
  return std::move(links).with_head();
}

std::vector<Link> llama_links(const TransformerConfig& c) {
  const int64_t kv = c.kv_width();
  const int64_t mlp = c.mlp_width();
  Links links{c};
  links.table("embed_tokens", "tokens", c.vocab_size);
  for (int64_t i = 0; i < c.layers; ++i) {
    const std::string theirs = "layers." + std::to_string(i);
    const std::string ours = "blocks." + std::to_string(i);
    links.norm(theirs + ".input_layernorm", ours + ".norm1");
    links.linear(theirs + ".self_attn.q_proj", ours + ".attn.qkv", c.dim, c.dim);
    links.linear(theirs + ".self_attn.k_proj", ours + ".attn.qkv", c.dim, kv, c.dim);
    links.linear(theirs + ".self_attn.v_proj", ours + ".attn.qkv", c.dim, kv, c.dim + kv);
    links.linear(theirs + ".self_attn.o_proj", ours + ".attn.proj", c.dim, c.dim);
    links.norm(theirs + ".post_attention_layernorm", ours + ".norm2");
    links.linear(theirs + ".mlp.gate_proj", ours + ".mlp.up", c.dim, mlp);
    links.linear(theirs + ".mlp.up_proj", ours + ".mlp.up", c.dim, mlp, mlp);
    links.linear(theirs + ".mlp.down_proj", ours + ".mlp.down", mlp, c.dim);
  }
  links.norm("norm", "norm");
  return std::move(links).with_head();
}

}  // namespace

std::vector<Link> links_of(const TransformerConfig& config) {
  return is_llama(config) ? llama_links(config) : gpt2_links(config);
}

}  // namespace hs::hugging_face
