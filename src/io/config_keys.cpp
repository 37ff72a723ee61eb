#include "src/io/config_keys.h"

#include "src/io/config_values.h"

namespace hs::config {
namespace {

constexpr int64_t kByteVocabulary = 256;

template <class T>
Key key(std::string name, T& field, const Codec<T>& codec) {
  return {std::move(name), codec.expected,
          [&field, codec](const YAML::Node& node) {
            std::optional<T> value = codec.read(node);
            if (value) field = *value;
            return value.has_value();
          },
          [&field, codec] { return codec.write(field); }};
}

/// A key for which only one value is implemented.
Key only(std::string name, const std::string& yaml) {
  return {std::move(name), yaml + " (nothing else is supported yet)",
          [yaml](const YAML::Node& node) {
            const YAML::Node supported = YAML::Load(yaml);
            return node.Type() == supported.Type() && word(node) == word(supported);
          },
          [yaml] { return YAML::Load(yaml); }};
}

template <class T>
Codec<T> not_yet(const std::string& missing, Codec<T> codec) {
  codec.expected += " (" + missing + " is not supported yet)";
  return codec;
}

}  // namespace

std::vector<Key> keys_of(Config& c) {
  using enum Range;
  TransformerConfig& model = c.model;
  AdamOptions& adam = c.optimizer;
  const Codec<int64_t> size = integer(1);
  const Codec<int64_t> count = integer(0);
  const auto kernel = one_of<KernelChoice>(
      {{"fused", KernelChoice::fused}, {"reference", KernelChoice::reference}});
  return {
      key("seed", c.seed, integer(0, INT64_MAX)),
      key("device", c.device, or_absent(Absent::automatic, device())),

      key("model.vocab_size", model.vocab_size, or_auto(size, kByteVocabulary)),
      key("model.dim", model.dim, size),
      key("model.layers", model.layers, size),
      key("model.heads", model.heads, size),
      only("model.kv_heads", "auto"),
      key("model.mlp_dim", model.mlp_dim, or_auto(size, int64_t{0})),
      key("model.norm", model.norm,
          one_of<NormKind>({{"layernorm", NormKind::layernorm}, {"rmsnorm", NormKind::rmsnorm}})),
      key("model.norm_eps", model.norm_eps, number(positive)),
      key("model.activation", model.activation,
          not_yet("swiglu", one_of<Activation>({{"gelu", Activation::gelu},
                                                {"gelu_tanh", Activation::gelu_tanh},
                                                {"relu", Activation::relu}}))),
      key("model.position", model.position,
          not_yet("rope",
                  one_of<Position>({{"learned", Position::learned}, {"none", Position::none}}))),
      key("model.causal", model.causal, boolean()),
      key("model.bias", model.bias, boolean()),
      key("model.tie_embeddings", model.tie_embeddings, boolean()),
      key("model.dropout", model.dropout, number(fraction)),
      only("model.init_from", "null"),

      key("data.path", c.data.path, or_absent(Absent::null, path())),
      key("data.synthetic", c.data.synthetic,
          one_of<Synthetic>(
              {{"markov", Synthetic::markov}, {"fixed_batch", Synthetic::fixed_batch}})),
      key("data.val_path", c.data.val_path, or_absent(Absent::null, path())),
      key("data.val_fraction", c.data.val_fraction, number(fraction)),
      only("data.tokenizer", "byte"),
      key("data.seq_len", c.data.seq_len, size),
      key("data.batch_size", c.data.batch_size, size),
      key("data.shuffle", c.data.shuffle, boolean()),

      key("optimizer.lr", adam.lr, number(non_negative)),
      key("optimizer.betas", adam.betas, two_fractions()),
      key("optimizer.eps", adam.eps, number(positive)),
      key("optimizer.weight_decay", adam.weight_decay, number(non_negative)),
      key("optimizer.decay", adam.decay,
          one_of<DecayOn>({{"matrices", DecayOn::matrices}, {"all", DecayOn::all}})),
      key("optimizer.clip_norm", adam.clip_norm, number(non_negative)),

      key("schedule.kind", adam.schedule.kind,
          one_of<Schedule::Kind>({{"constant", Schedule::Kind::constant},
                                  {"cosine", Schedule::Kind::cosine},
                                  {"linear", Schedule::Kind::linear}})),
      key("schedule.warmup_steps", adam.schedule.warmup_steps, count),
      key("schedule.min_lr", adam.schedule.min_lr, number(non_negative)),

      key("amp.precision", c.precision,
          or_absent(Absent::automatic, one_of<Precision>({{"fp32", Precision::fp32},
                                                          {"tf32", Precision::tf32},
                                                          {"fp16", Precision::fp16},
                                                          {"bf16", Precision::bf16}}))),
      key("amp.opt_level", c.opt_level,
          one_of<OptLevel>({{"O0", OptLevel::O0},
                            {"O1", OptLevel::O1},
                            {"O2", OptLevel::O2},
                            {"O3", OptLevel::O3}})),
      key("amp.loss_scale", c.loss_scale, or_absent(Absent::automatic, loss_scale())),

      key("kernels.norm", c.kernels.norm, kernel),
      key("kernels.adam", c.kernels.adam, kernel),
      key("kernels.attention", c.kernels.attention, kernel),
      key("kernels.graph", c.kernels.graph, boolean()),

      key("train.steps", c.steps, count),
      only("train.grad_accum", "1"),
      key("train.eval_every", c.eval_every, count),
      key("train.checkpoint_every", c.checkpoint_every, count),
      key("train.out_dir", c.out_dir, or_absent(Absent::automatic, path())),
      key("train.deterministic", c.deterministic, boolean()),
  };
}

}  // namespace hs::config
