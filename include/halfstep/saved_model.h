#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "halfstep/backbone.h"
#include "halfstep/quantization.h"
#include "halfstep/tokenizer.h"

namespace hs {
class Checkpoint;
class PeftAdapters;
struct LoraFile;
struct WeightSource;
}  // namespace hs

namespace [[gnu::visibility("default")]] hs {

/// The newest that is whole, or that of the best validation by `train.best_metric`.
enum class RunCheckpoint : uint8_t { newest, best };

/// Where a model and its saved weights part.
struct WeightMismatch {
  /// The layers that keep their initial values, by our names.
  std::vector<std::string> new_layers{};
  /// The saved tensors that are not loaded, such as those of a head for another task.
  std::vector<std::string> left_out{};
};

/// Gives rows [first, end) of the weight of that name, as a new tensor in fp32.
using RowReader = std::function<Tensor(const std::string& name, int64_t first, int64_t end)>;

struct ExportOptions;

/// A model on disk: a checkpoint, a run's folder (one of its checkpoints), a Hugging Face folder of
/// a family that Halfstep has, or peft's LoRA adapters for one. What is damaged or not supported
/// throws InputError, with the file and the cause.
class SavedModel {
 public:
  /// `base` is as for `set_base`.
  explicit SavedModel(const std::filesystem::path& path, const Logger& log = print_warnings,
                      RunCheckpoint which = RunCheckpoint::newest,
                      const std::filesystem::path& base = {});

  /// For a run's folder, the checkpoint that was chosen.
  const std::filesystem::path& folder() const { return folder_; }
  /// Its shape, with no dropout unless `own_dropout` is set in a copy.
  const TransformerConfig& config() const { return config_; }
  /// Nothing if the folder has no tokenizer.json.
  std::optional<Tokenizer> tokenizer() const;

  /// The names of the outputs of its head for labels, in their order; none without such a head.
  const std::vector<std::string>& labels() const { return labels_; }
  /// Gives an encoder or a decoder a head for these classes, for a number if there is one name, or
  /// none. Unless they are its own, its classifier is then a new one. Only an encoder can tag.
  void set_labels(const std::vector<std::string>& labels, HeadKind head = HeadKind::one_label);
  WeightMismatch mismatch() const;

  /// Nothing unless it holds only adapters, as peft's folders and a LoRA run's checkpoints do.
  std::optional<LoraOptions> lora() const;
  /// How its base was stored in training. Loading gives the base those values again.
  FrozenType frozen_dtype() const;
  /// The model that they adapt. `set_base` finds one that has moved.
  std::filesystem::path base() const;
  void set_base(const std::filesystem::path& folder);
  /// Its Hub id, or else its folder's own name.
  std::string base_name() const;

  /// The type of a Hugging Face model's weights. Checkpoints and adapters count as fp32.
  DType dtype() const;
  /// Reads from its files, or from its base's if it holds adapters, without loading the model.
  RowReader stored_weights(const Context& context) const;

  /// Makes the model under `scope`, and loads it. `config` may differ from `config()` in what does
  /// not change the weights, such as dropout. With `lora` the model gets adapters. The first form
  /// keeps its own adapters apart from its weights, which are then frozen.
  /// `freeze` is called before any weight has memory or values. What it freezes or quantizes is
  /// loaded straight into its final type, as LoRA's base is.
  std::shared_ptr<Backbone> load(const Scope& scope) const { return load(scope, config_, lora()); }
  std::shared_ptr<Backbone> load(const Scope& scope, const TransformerConfig& config,
                                 const std::optional<LoraOptions>& lora = {},
                                 const std::function<void()>& freeze = {}) const;
  /// Loads a model that was made under `scope` with `config()`. Adapters are merged into its
  /// weights, unless it has been given adapters for them with `lora()`. A merge that
  /// rounds away over a tenth of their update throws InputError. The tensors that the program has
  /// added to the scope are left as they are.
  void load_into(const Scope& scope) const;

  /// The stored tensors that are no part of the model, such as those of a program's own head.
  std::map<std::string, Shape> extra_tensors() const;
  /// Overwrites those of them that `scope` has.
  void load_extra_tensors(const Scope& scope) const;

  /// These two are `export_to_hugging_face` and `export_to_peft` straight from its files, of which
  /// they hold a few megabytes at a time. The adapters and the labels are its own.
  void export_merged(const std::filesystem::path& folder, ExportOptions options) const;
  void export_adapters(const std::filesystem::path& folder, ExportOptions options) const;

 private:
  SavedModel base_model() const;
  WeightSource weight_source() const;
  void open_peft(const std::filesystem::path& base);
  void load_weights(const Scope& scope) const;
  void load_adapters(const Scope& scope) const;
  void read_checkpoint(const std::vector<Member>& members) const;

  std::shared_ptr<const Checkpoint> checkpoint_;  // null for a Hugging Face folder
  std::filesystem::path folder_;
  TransformerConfig config_;
  TransformerConfig stored_;  // with the head that the files have
  std::shared_ptr<const LoraFile> lora_;
  std::shared_ptr<const PeftAdapters> peft_;
  std::vector<std::string> labels_;
  bool has_new_labels_ = false;
};

struct ExportOptions {
  std::optional<Tokenizer> tokenizer{};
  DType dtype = DType::fp32;
  /// What was given to `add_adapters`, if the model has any.
  std::optional<LoraOptions> lora{};
  /// The names of the config's `labels`; by default LABEL_0 and so on.
  std::vector<std::string> labels{};
  /// Called last, to add to the folder or change it before it appears.
  std::function<void(const std::filesystem::path& folder)> finish{};
};

/// Writes a model, with its adapters merged in, as a new folder that transformers loads. A
/// TinyTransformer becomes a GPT-2, a Llama or a Qwen, and one that is none of them throws
/// InputError, with the key that is in the way. The tensors that the program has added to `scope`
/// beside the model go to head.safetensors there.
void export_to_hugging_face(const std::filesystem::path& folder, const Scope& scope,
                            const TransformerConfig& config, const ExportOptions& options = {});

/// Writes only the adapters, as a new folder that peft loads onto `base`: a path, or a Hub name.
/// The program's own tensors go to head.safetensors here too.
void export_to_peft(const std::filesystem::path& folder, const Scope& scope,
                    const TransformerConfig& config, const std::string& base,
                    const ExportOptions& options);

}  // namespace hs
