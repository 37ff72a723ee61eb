#include "run/config/config_keys.h"

#include "models/shared/model_shape.h"
#include "run/config/config_values.h"
#include "src/base/limits.h"

namespace hs::config {
namespace {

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

template <class T>
Key text_key(std::string name, T& field, const Codec<T>& codec) {
  Key made = key(std::move(name), field, codec);
  made.takes_text = true;
  return made;
}

}  // namespace

std::vector<Key> keys_of(Config& c) {
  using enum Range;
  TransformerConfig& model = c.model;
  RopeScaling& rope = model.rope_scaling;
  LayoutOptions& layout = c.data.layout;
  OptimizerOptions& optimizer = c.optimizer;
  const Codec<int64_t> width = integer(1, limits::kWidth);
  const Codec<int64_t> length = integer(1, limits::kSequence);
  const auto or_auto_up_to = [](int64_t most) { return or_auto(integer(1, most), Config::kAuto); };
  const Codec<int64_t> count = integer(0);
  const Codec<int64_t> interval = or_auto(count, Config::kAutoOrNone);
  const auto kernel = one_of<KernelChoice>(
      {{"fused", KernelChoice::fused}, {"reference", KernelChoice::reference}});
  return {
      key("seed", c.seed, integer(0, INT64_MAX)),
      key("device", c.device, or_absent(Absent::automatic, device())),
      key("task", c.task,
          or_absent(Absent::automatic, identifier("the name of a task, such as lm or classify"))),

      key("model.vocab_size", model.vocab_size, or_auto_up_to(limits::kVocabulary)),
      key("model.dim", model.dim, width),
      key("model.layers", model.layers, integer(1, limits::kLayers)),
      key("model.heads", model.heads, width),
      key("model.kv_heads", model.kv_heads, or_auto_up_to(limits::kWidth)),
      key("model.head_dim", model.head_dim, or_auto_up_to(limits::kWidth)),
      key("model.mlp_dim", model.mlp_dim, or_auto_up_to(4 * limits::kWidth)),
      key("model.norm", model.norm, one_of(names_of(model.norm))),
      key("model.norm_eps", model.norm_eps, number(positive)),
      key("model.qk_norm", model.qk_norm, boolean()),
      key("model.activation", model.activation, one_of(names_of(model.activation))),
      key("model.position", model.position, one_of(names_of(model.position))),
      key("model.rope_base", model.rope_base, number(positive)),
      key("model.rope_scaling", rope.kind, one_of(names_of(rope.kind))),
      key("model.rope_factor", rope.factor, number(positive)),
      key("model.rope_low_freq_factor", rope.low_freq_factor, number(positive)),
      key("model.rope_high_freq_factor", rope.high_freq_factor, number(positive)),
      key("model.rope_original_length", rope.original_length, length),
      key("model.max_seq_len", c.max_seq_len, or_absent(Absent::automatic, length)),
      key("model.causal", model.causal, boolean()),
      key("model.bias", model.bias, boolean()),
      key("model.qkv_bias", model.qkv_bias, boolean()),
      key("model.tie_embeddings", model.tie_embeddings, boolean()),
      key("model.dropout", c.dropout, or_absent(Absent::automatic, number(fraction))),
      text_key("model.init_from", c.init_from, or_absent(Absent::null, path())),
      text_key("model.base", c.base, or_absent(Absent::null, path())),
      key("model.frozen_dtype", c.frozen_dtype, one_of(names_of(c.frozen_dtype))),

      key("lora.rank", c.lora.rank, integer(0, limits::kLoraRank)),
      key("lora.alpha", c.lora.alpha, or_auto(number(positive), 0.0F)),
      key("lora.dropout", c.lora.dropout, number(fraction)),
      key("lora.targets", c.lora.targets, lora_targets()),
      key("lora.tokens", c.lora_tokens, or_absent(Absent::automatic, token_ids())),

      text_key("data.path", c.data.path, or_absent(Absent::null, path())),
      key("data.format", c.data.format,
          or_absent(Absent::automatic, one_of<DataFormat>({{"text", DataFormat::text},
                                                           {"records", DataFormat::records},
                                                           {"bytes", DataFormat::bytes}}))),
      key("data.fields", c.data.fields, record_fields()),
      key("data.columns", c.data.columns, field_names()),
      key("data.ignore_fields", c.data.ignore_fields, field_names()),
      key("data.layout", layout.layout,
          or_absent(Absent::automatic,
                    one_of<Layout>({{"chat", Layout::chat}, {"plain", Layout::plain}}))),
      key("data.special_tokens", layout.special_tokens,
          one_of<SpecialNames>({{"text", SpecialNames::text}, {"parse", SpecialNames::parse}})),
      key("data.template_options", layout.template_options, template_options()),
      key("data.record_kind", c.data.record_kind,
          or_absent(Absent::automatic, one_of<RecordKind>({{"text", RecordKind::text},
                                                           {"pair", RecordKind::pair},
                                                           {"prompt", RecordKind::prompt},
                                                           {"instruction", RecordKind::instruction},
                                                           {"messages", RecordKind::messages}}))),
      key("data.train_on", layout.train_on,
          one_of<TrainOn>({{"answers", TrainOn::answers}, {"all", TrainOn::all}})),
      key("data.date", layout.date, or_absent(Absent::automatic, date())),
      key("data.packing", c.data.packing, boolean()),
      key("data.synthetic", c.data.synthetic,
          one_of<Synthetic>(
              {{"markov", Synthetic::markov}, {"fixed_batch", Synthetic::fixed_batch}})),
      text_key("data.val_path", c.data.val_path, or_absent(Absent::null, path())),
      key("data.val_fraction", c.data.val_fraction,
          or_auto(number(fraction), float{Config::kAutoOrNone})),
      key("data.split", c.data.split,
          one_of<Split>({{"hash", Split::hash}, {"tail", Split::tail}})),
      text_key("data.tokenizer", c.data.tokenizer, or_absent(Absent::automatic, tokenizer())),
      key("data.seq_len", c.data.seq_len, or_auto_up_to(limits::kSequence)),
      key("data.batch_size", c.data.batch_size, or_auto_up_to(INT32_MAX)),
      key("data.shuffle", c.data.shuffle, boolean()),
      key("data.span_epochs", c.data.span_epochs, boolean()),

      key("preference.beta", c.preference_beta, number(positive)),

      key("optimizer.kind", c.optimizer_kind,
          one_of<OptimizerKind>({{"adamw", OptimizerKind::adamw},
                                 {"sgd", OptimizerKind::sgd},
                                 {"muon", OptimizerKind::muon}})),
      key("optimizer.state", optimizer.state,
          one_of<StateStorage>({{"fp32", StateStorage::fp32}, {"compact", StateStorage::compact}})),
      key("optimizer.lr", optimizer.lr, or_auto(number(non_negative), float{Config::kAutoOrNone})),
      key("optimizer.betas", c.adam.betas, two_fractions()),
      key("optimizer.eps", c.adam.eps, number(positive)),
      key("optimizer.momentum", c.momentum, or_absent(Absent::automatic, number(fraction))),
      key("optimizer.nesterov", c.nesterov, or_absent(Absent::automatic, boolean())),
      key("optimizer.weight_decay", optimizer.weight_decay, number(non_negative)),
      key("optimizer.decay", optimizer.decay,
          one_of<DecayOn>({{"matrices", DecayOn::matrices}, {"all", DecayOn::all}})),
      key("optimizer.clip_norm", optimizer.clip_norm, number(non_negative)),

      key("schedule.kind", optimizer.schedule.kind,
          one_of<Schedule::Kind>({{"constant", Schedule::Kind::constant},
                                  {"cosine", Schedule::Kind::cosine},
                                  {"linear", Schedule::Kind::linear},
                                  {"wsd", Schedule::Kind::wsd}})),
      key("schedule.warmup_steps", optimizer.schedule.warmup_steps, count),
      key("schedule.warmup_fraction", c.warmup_fraction, number(fraction)),
      key("schedule.decay_steps", optimizer.schedule.decay_steps, or_auto_up_to(INT32_MAX)),
      key("schedule.min_lr", optimizer.schedule.min_lr, number(non_negative)),

      key("amp.precision", c.precision, or_absent(Absent::automatic, precision())),
      key("amp.opt_level", c.opt_level,
          one_of<OptLevel>({{"O0", OptLevel::O0},
                            {"O1", OptLevel::O1},
                            {"O2", OptLevel::O2},
                            {"O3", OptLevel::O3}})),
      key("amp.fp8_head", c.fp8.head, boolean()),
      key("amp.fp8_small_layers", c.fp8.small_layers, boolean()),
      key("amp.loss_scale", c.loss_scale, or_absent(Absent::automatic, loss_scale())),

      key("kernels.norm", c.kernels.norm, kernel),
      key("kernels.adam", c.kernels.adam, kernel),
      key("kernels.attention", c.kernels.attention, kernel),
      key("kernels.matmul", c.kernels.matmul, kernel),
      key("kernels.graph", c.kernels.graph, boolean()),

      key("parallel.shard_optimizer", optimizer.parallel.shard_optimizer, boolean()),
      key("parallel.gradient_dtype", optimizer.parallel.gradient_dtype, gradient_dtype()),
      key("parallel.bucket_kib", optimizer.parallel.bucket_bytes, kibibytes()),

      key("train.steps", c.steps, count),
      key("train.epochs", c.epochs, or_absent(Absent::null, number(positive))),
      key("train.tokens_per_step", c.tokens_per_step, or_auto_up_to(1 << 30)),
      key("train.grad_accum", c.grad_accum, integer(1, limits::kMicroBatches)),
      key("train.recompute", c.recompute, or_absent(Absent::automatic, boolean())),
      key("train.freeze", c.freeze, parameter_names()),
      key("train.max_graphs", c.max_graphs, integer(1)),
      key("train.eval_every", c.eval_every, interval),
      key("train.eval_at_start", c.eval_at_start, boolean()),
      key("train.eval_batches", c.eval_batches, count),
      key("train.best_metric", c.best_metric,
          identifier("the name of a metric, such as loss or accuracy")),
      key("train.patience", c.patience, count),
      text_key("train.sample_prompts", c.sample_prompts, prompts()),
      key("train.checkpoint_every", c.checkpoint_every, interval),
      key("train.keep_checkpoints", c.keep_checkpoints, count),
      key("train.checkpoints", c.checkpoints, boolean()),
      text_key("train.out_dir", c.out_dir, or_absent(Absent::automatic, path())),
      key("train.deterministic", c.deterministic, boolean()),
      key("train.from_program", c.from_program, program_parts()),
      key("train.chosen", c.chosen, choices()),
      text_key("train.stored_in", c.stored_in, or_absent(Absent::null, path())),
  };
}

}  // namespace hs::config
