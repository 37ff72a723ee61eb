#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "halfstep/parameters.h"
#include "halfstep/tokenizer.h"
#include "halfstep/transformer_config.h"

namespace hs {

class Checkpoint;
struct LoraFile;

#pragma GCC visibility push(default)

/// The newest that is whole, or that of the lowest validation loss.
enum class RunCheckpoint : uint8_t { newest, best };

/// Where a model and its saved weights part.
struct WeightMismatch {
  /// The layers that keep their initial values, by our names.
  std::vector<std::string> new_layers{};
  /// The saved tensors that are not loaded, such as those of a head for another task.
  std::vector<std::string> left_out{};
};

/// A model on disk: a checkpoint, a run's folder (one of its checkpoints), or a Hugging Face folder
/// of a GPT-2, a Llama, a Qwen, a BERT or a T5. What is damaged or not supported throws InputError,
/// with the file and the cause.
class SavedModel {
 public:
  explicit SavedModel(const std::filesystem::path& path, const Logger& log = print_warnings,
                      RunCheckpoint which = RunCheckpoint::newest);

  /// For a run's folder, the checkpoint that was chosen.
  const std::filesystem::path& folder() const { return folder_; }
  /// Its shape, with no dropout.
  const TransformerConfig& config() const { return config_; }
  /// Nothing if the folder has no tokenizer.json.
  std::optional<Tokenizer> tokenizer() const;

  /// The names of the classes of a BERT's head, in the order of its logits; none without a head.
  const std::vector<std::string>& labels() const { return labels_; }
  /// Gives a BERT two or more labels. Unless they are its own, its classifier is then a new one.
  void set_labels(const std::vector<std::string>& labels);
  WeightMismatch mismatch() const;

  /// Nothing unless it is the checkpoint of a LoRA run, which holds only the adapters.
  std::optional<LoraOptions> lora() const;
  /// The model that such a checkpoint adapts. `set_base` finds one that has moved.
  std::filesystem::path base() const;
  void set_base(const std::filesystem::path& folder);

  /// `parameters` are those of a model made with `config()`. Adapters are merged into its
  /// weights, unless it has been given adapters for them with `lora()`.
  void load_into(const Parameters& parameters) const;

 private:
  void load_weights(const Parameters& parameters) const;
  void load_adapters(const Parameters& parameters) const;
  void read_checkpoint(const std::vector<NamedTensor>& weights) const;

  std::shared_ptr<const Checkpoint> checkpoint_;  // null for a Hugging Face folder
  std::filesystem::path folder_;
  TransformerConfig config_;
  std::shared_ptr<const LoraFile> lora_;
  std::vector<std::string> labels_;
  bool has_new_classifier_ = false;
};

struct ExportOptions {
  std::optional<Tokenizer> tokenizer{};
  DType dtype = DType::fp32;
  /// What was given to `add_adapters`, if the model has any.
  std::optional<LoraOptions> lora{};
  /// The names of the config's `labels`; by default LABEL_0 and so on.
  std::vector<std::string> labels{};
};

/// Writes a model, with its adapters merged in, as a new folder that transformers loads. A
/// TinyTransformer becomes a GPT-2, a Llama or a Qwen, and one that is none of them throws
/// InputError, with the key that is in the way.
void export_to_hugging_face(const std::filesystem::path& folder, const Parameters& parameters,
                            const TransformerConfig& config, const ExportOptions& options = {});

/// Writes only the adapters, as a new folder that peft loads onto `base`: a path, or a Hub name.
void export_to_peft(const std::filesystem::path& folder, const Parameters& parameters,
                    const TransformerConfig& config, const std::string& base,
                    const ExportOptions& options);

#pragma GCC visibility pop

}  // namespace hs
