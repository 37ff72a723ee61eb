#include "halfstep/bert.h"

#include "halfstep/autograd.h"
#include "models/adapters/sites.h"
#include "src/base/require.h"

namespace hs {
namespace {

TransformerConfig checked(const TransformerConfig& c) {
  require(is_bert(c.architecture), "Bert",
          "the config's architecture must be bert, distilbert, roberta or xlm_roberta");
  require(c.vocab_size > 0 && c.dim > 0 && c.layers > 0 && c.heads > 0 && c.mlp_width() > 0 &&
              c.max_seq_len > 0 && c.token_types >= 0 && c.first_position >= 0 && c.labels >= 0,
          "Bert",
          "vocab_size, dim, layers, heads, mlp_dim and max_seq_len must be positive, and "
          "token_types, first_position and labels at least 0");
  require(c.query_width() == c.dim && c.kv_width() == c.dim, "Bert", "a width of ", c.dim,
          " cannot have ", c.heads, " heads of ", c.head_width(), ", with ", c.kv_head_count(),
          " for keys and values");
  return c;
}

Tensor first_token(const Tensor& x) { return reshape(slice_axis(x, 1, 0, 1), {-1, x.dim(-1)}); }

}  // namespace

Bert::Bert(Parameters& parameters, const TransformerConfig& config)
    : config_(checked(config)),
      tokens_(parameters, "tokens", config.vocab_size, config.dim),
      positions_(parameters, "positions", config.first_position + config.max_seq_len, config.dim),
      norm_(parameters, "norm", config.dim, {.eps = config.norm_eps}) {
  const TransformerConfig& c = config_;
  if (c.token_types > 0) types_.emplace(parameters, "types", c.token_types, c.dim);
  const FusedNormOptions post_norm{.eps = c.norm_eps, .also_for_matmul = true};
  for (int64_t i = 0; i < c.layers; ++i) {
    const std::string name = "blocks." + std::to_string(i);
    blocks_.push_back({.qkv = {parameters, name + ".attn.qkv", c.dim, 3 * c.dim},
                       .proj = {parameters, name + ".attn.proj", c.dim, c.dim},
                       .norm1 = {parameters, name + ".norm1", c.dim, post_norm},
                       .mlp = {parameters, name + ".mlp", c.dim, c.mlp_width(), {c.activation}},
                       .norm2 = {parameters, name + ".norm2", c.dim, post_norm}});
    parameters.split_rows(name + ".attn.qkv.weight", {c.dim, c.dim, c.dim});
  }
  if (c.labels > 0) {
    head_ = Head{{parameters, "pooler", c.dim, c.dim}, {parameters, "classifier", c.dim, c.labels}};
    parameters.mark_as_table("classifier.weight");
  }
}

void Bert::add_adapters(Parameters& parameters, const LoraOptions& options) {
  attach_adapters(parameters, config_, options, [&](const AdapterSite& site) -> Linear& {
    return layer_in(blocks_[site.block], site.target);
  });
}

Tensor Bert::embed(const Batch& batch) const {
  const Tensor& ids = batch.inputs;
  require(ids && ids.rank() == 2 && ids.dim(1) > 0 && ids.dim(1) <= config_.max_seq_len, "Bert",
          "the inputs must be ids [batch, length], with a length from 1 to ", config_.max_seq_len);
  const auto rows_of = [&](const Embedding& table, const char* name, int64_t first, int64_t count) {
    const Tensor given = batch.find(name);
    require(!given || given.shape() == ids.shape(), "Bert", name,
            " must have the shape of the ids");
    return given ? table(given) : slice(table.weight, first, first + count);
  };
  Tensor places = rows_of(positions_, "positions", config_.first_position, ids.dim(1));
  if (types_) places = add(places, rows_of(*types_, "token_types", 0, 1));
  return dropout(norm_(add(tokens_(ids), places)), config_.dropout);
}

// Each branch meets its dropout and joins the residual stream inside the norm's kernel.
std::vector<Tensor> Bert::Block::operator()(const TransformerConfig& c,
                                            const std::vector<Tensor>& stream,
                                            const AttentionMask& mask, Outputs outputs) const {
  const auto wanted = [&](const Tensor& x) { return outputs == Outputs::all ? x : first_token(x); };
  const Tensor attended = attention(qkv(stream[1]), {.heads = c.heads, .dropout = c.dropout}, mask);
  Residual x = norm1(wanted(stream[0]), proj(wanted(attended)),
                     c.architecture == Architecture::distilbert ? 0 : c.dropout);
  x = norm2(x.normalized, mlp(x.normalized_for_matmul), c.dropout);
  return {x.normalized, x.normalized_for_matmul};
}

Tensor Bert::encode(const Batch& batch, Outputs outputs) const {
  const Tensor lengths = batch.find("lengths");
  const AttentionMask mask{.query_lengths = lengths, .key_lengths = lengths};
  std::vector stream(2, embed(batch));
  for (const Block& block : blocks_) {
    // No later block attends to what the last one gives, so it may leave out the other tokens.
    const Outputs own = &block == &blocks_.back() ? outputs : Outputs::all;
    const auto run = [block, c = config_, stream, mask, own] {
      return block(c, stream, mask, own);
    };
    stream = config_.recompute ? recompute(context(), run) : run();
  }
  return stream[0];
}

const Bert::Head& Bert::head() const {
  if (!head_) refuse("Bert", "the config has no labels, so the model has no head to classify with");
  return *head_;
}

Tensor Bert::pool(const Batch& batch) const {
  const Architecture kind = config_.architecture;
  Tensor x = encode(batch, Outputs::first);
  if (kind == Architecture::roberta || kind == Architecture::xlm_roberta) {
    x = dropout(x, config_.dropout);
  }
  x = head().pooler(x);
  return dropout(kind == Architecture::distilbert ? relu(x) : hs::tanh(x), config_.dropout);
}

Tensor Bert::hidden_states(const Batch& batch) const { return encode(batch, Outputs::all); }

Tensor Bert::logits(const Batch& batch) const { return head().classifier(pool(batch)); }

Tensor Bert::loss(const Batch& batch) const {
  return head().classifier.loss(pool(batch), batch.targets);
}

}  // namespace hs
