#include "run/config/foreign_keys.h"

#include <algorithm>

#include "src/base/text.h"

namespace hs::config {
namespace {

/// Settings for what Halfstep chooses by itself, or always does.
constexpr std::string_view kNeedless =
    " attn_implementation flash_attention flash_attn sdp_attention torch_compile use_liger_kernel "
    "enable_liger_kernel group_by_length dataloader_num_workers dataloader_pin_memory "
    "preprocessing_num_workers dataset_num_proc logging_steps logging_strategy logging_dir "
    "report_to plot_loss do_train do_eval trust_remote_code remove_unused_columns "
    "save_safetensors overwrite_cache model_type tokenizer_type peft_type fan_in_fan_out "
    "template chat_template ";

}  // namespace

const std::vector<ForeignKey>& foreign_keys() {
  static const std::vector<ForeignKey> all{
      {"task", {"task_type", "stage"}},
      {"seed", {"data_seed"}},
      {"device", {"use_cpu", "no_cuda", "device_map"}},
      {"model.init_from",
       {"model", "model_name_or_path", "model_name", "model_id", "base_model",
        "base_model_name_or_path", "pretrained_model_name_or_path", "adapter_name_or_path",
        "lora_model_dir"}},
      {"model.dim", {"hidden_size", "n_embd", "d_model"}},
      {"model.layers", {"num_hidden_layers", "n_layer", "num_layers"}},
      {"model.heads", {"num_attention_heads", "n_head", "num_heads"}},
      {"model.kv_heads", {"num_key_value_heads"}},
      {"model.mlp_dim", {"intermediate_size", "n_inner", "d_ff"}},
      {"model.max_seq_len", {"max_position_embeddings", "n_positions"}},
      {"model.rope_base", {"rope_theta"}},
      {"model.tie_embeddings", {"tie_word_embeddings"}},
      {"model.dropout", {"hidden_dropout_prob", "attention_dropout", "dropout_rate"}},
      {"model.frozen_dtype",
       {"load_in_4bit", "load_in_8bit", "quantization_bit", "quantization_method",
        "quantization_config", "bnb_4bit_quant_type"},
       "nf4 or int8"},
      {"lora.rank", {"r", "lora_r", "lora_rank"}},
      {"lora.rank",
       {"lora", "adapter", "finetuning_type", "use_peft"},
       "0 trains every weight, and more trains adapters"},
      {"lora.alpha", {"lora_alpha"}},
      {"lora.dropout", {"lora_dropout"}},
      {"lora.targets", {"target_modules", "lora_target_modules", "lora_target"}},
      {"lora.tokens", {"trainable_token_indices"}},
      {"lora.tokens",
       {"modules_to_save", "lora_modules_to_save", "additional_target"},
       "a classifier and the rows of untrained tokens are trained without it"},
      {"lora.targets", {"lora_target_linear"}, "all is its default"},
      {"data.path",
       {"data", "dataset", "datasets", "dataset_name", "dataset_dir", "train_dataset", "train_file",
        "data_files", "data_path"}},
      {"data.val_path", {"eval_dataset", "test_datasets", "validation_file"}},
      {"data.val_fraction", {"val_size", "val_set_size", "test_size"}, "a share of the data"},
      {"data.fields", {"dataset_text_field", "field_messages"}, "as in {text: body}"},
      {"data.template_options",
       {"chat_template_kwargs", "enable_thinking"},
       "as in {enable_thinking: false}"},
      {"data.columns", {"column_names"}},
      {"data.tokenizer", {"tokenizer_name", "tokenizer_config"}},
      {"data.seq_len",
       {"max_length", "max_seq_length", "sequence_len", "cutoff_len", "block_size",
        "model_max_length"}},
      {"data.batch_size",
       {"per_device_train_batch_size", "per_device_eval_batch_size", "micro_batch_size",
        "train_batch_size", "eval_batch_size"}},
      {"data.packing", {"sample_packing", "neat_packing"}},
      {"data.shuffle", {"shuffle_dataset"}},
      {"data.train_on",
       {"train_on_inputs", "train_on_prompt", "completion_only_loss", "assistant_only_loss"},
       "answers or all"},
      {"optimizer.kind", {"optimizer", "optim"}},
      {"optimizer.lr", {"learning_rate"}},
      {"preference.beta", {"dpo_beta", "pref_beta", "rl_beta"}},
      {"optimizer.betas", {"adam_beta1", "adam_beta2"}, "as in [0.9, 0.999]"},
      {"optimizer.eps", {"adam_epsilon"}},
      {"optimizer.clip_norm", {"max_grad_norm", "gradient_clipping"}},
      {"schedule.kind", {"schedule", "lr_scheduler_type", "lr_scheduler", "scheduler"}},
      {"schedule.warmup_fraction", {"warmup_ratio"}},
      {"schedule.min_lr", {"cosine_min_lr_ratio", "min_lr_rate"}, "a rate, and not a share"},
      {"amp.precision",
       {"amp", "bf16", "fp16", "tf32", "pure_bf16", "mixed_precision", "torch_dtype", "dtype"},
       "as in bf16"},
      {"parallel.shard_optimizer", {"deepspeed", "fsdp"}, "true or false"},
      {"train.steps", {"max_steps"}},
      {"train.epochs", {"num_train_epochs", "num_epochs"}},
      {"train.grad_accum", {"gradient_accumulation_steps"}},
      {"train.recompute", {"gradient_checkpointing"}},
      {"train.eval_every", {"eval_steps"}},
      {"train.eval_every",
       {"eval_strategy", "evaluation_strategy", "evals_per_epoch"},
       "a number of steps"},
      {"train.best_metric", {"metric_for_best_model"}},
      {"train.patience", {"early_stopping_patience"}},
      {"train.checkpoint_every", {"save_steps"}},
      {"train.checkpoint_every", {"save_strategy", "saves_per_epoch"}, "a number of steps"},
      {"train.keep_checkpoints", {"save_total_limit"}},
      {"train.out_dir", {"output_dir"}},
      {"train.deterministic", {"full_determinism"}}};
  return all;
}

std::optional<std::string> advice_on_foreign_key(const std::string& key) {
  const std::string name = in_lower_case(key.substr(key.rfind('.') + 1));
  for (const auto& [ours, theirs, note] : foreign_keys()) {
    if (std::ranges::count(theirs, name) == 0) continue;
    return concatenate("here that is ", ours, note.empty() ? "" : concatenate(" (", note, ')'));
  }
  if (name == "resume_from_checkpoint") return "here that is the flag --resume";
  if (name == "load_best_model_at_end") return "the best is always kept, and --best takes it";
  if (kNeedless.find(' ' + name + ' ') == std::string_view::npos) return std::nullopt;
  return "Halfstep needs no such setting, so leave it out";
}

}  // namespace hs::config
