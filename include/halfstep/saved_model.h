#pragma once

#include <filesystem>
#include <memory>
#include <optional>

#include "halfstep/parameters.h"
#include "halfstep/tokenizer.h"
#include "halfstep/transformer_config.h"

namespace hs {

#pragma GCC visibility push(default)

/// A TinyTransformer on disk: a checkpoint, a run's folder (its newest whole checkpoint), or a
/// Hugging Face GPT-2 or Llama folder. What is damaged or not supported throws InputError, with the
/// file and the cause.
class SavedModel {
 public:
  explicit SavedModel(const std::filesystem::path& path, const Logger& log = print_warnings);

  /// For a run's folder, the checkpoint that was chosen. A run that is still going does not remove
  /// it while this exists.
  const std::filesystem::path& folder() const { return folder_; }
  /// Its shape, with no dropout.
  const TransformerConfig& config() const { return config_; }
  /// Nothing if the folder has no tokenizer.json.
  std::optional<Tokenizer> tokenizer() const;

  /// `parameters` are those of a TinyTransformer made with `config()`.
  void load_into(const Parameters& parameters) const;

 private:
  std::shared_ptr<const void> held_;
  std::filesystem::path folder_;
  bool is_checkpoint_;
  TransformerConfig config_;
};

struct ExportOptions {
  std::optional<Tokenizer> tokenizer{};
  DType dtype = DType::fp32;
};

/// Writes a TinyTransformer as a new folder that transformers loads as a GPT-2 or a Llama. A config
/// that is neither throws InputError, with the key that is in the way.
void export_to_hugging_face(const std::filesystem::path& folder, const Parameters& parameters,
                            const TransformerConfig& config, const ExportOptions& options = {});

#pragma GCC visibility pop

}  // namespace hs
