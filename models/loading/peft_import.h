#pragma once

#include <map>
#include <set>

#include "halfstep/safetensors.h"
#include "halfstep/saved_model.h"
#include "models/loading/links.h"

namespace hs {

/// The name of the base in a folder of peft's, unless that base is found outside Hugging Face's
/// cache. Nothing for any other folder.
std::optional<std::string> peft_base_to_fetch(const std::filesystem::path& folder);

/// A folder of LoRA adapters as peft writes it. Ours have one rank and scale in all blocks, so
/// those that peft's lack are zeros, and each layer's own scale goes into its B.
class PeftAdapters {
 public:
  /// Without `base`, that is looked for by the name in the folder's config.
  PeftAdapters(const std::filesystem::path& folder, const std::filesystem::path& base);

  /// With the labels of the adapters' head, if they have one.
  const SavedModel& base() const { return base_; }
  const LoraOptions& options() const { return options_; }
  /// How the base was stored in training, if they are an export of ours.
  FrozenType frozen_dtype() const;

  /// Overwrites those of our adapters and head that the folder has.
  void read_into(const std::vector<NamedTensor>& tensors) const;

 private:
  struct Factors {
    std::string a;
    std::string b;
    float scale;
  };
  struct TokenRows {
    std::string stored;
    std::vector<int32_t> ids;
  };

  /// The file's name of one of transformers' tensors, which then counts as used.
  std::optional<std::string> take(const std::string& theirs);
  void take_labels(const Family& family);
  void take_factors(const hugging_face::Link& link);
  bool equals_base(const std::string& stored, const std::string& table) const;
  void take_table(const std::string& theirs, const std::string& ours);
  float scale_of(const std::string& layer, int64_t rank) const;

  Tensor read(const std::string& stored) const;
  Tensor rows_less_base(const std::string& table) const;

  JsonInput config_;
  std::filesystem::path folder_;
  SafetensorsFile file_;
  SavedModel base_;
  Context host_{Device::cpu(), {.log = nullptr}};
  LoraOptions options_{.rank = 0};
  std::map<std::string, std::string> unused_;  // from transformers' name to the file's
  // These three are by our names.
  std::map<std::string, Factors> factors_;
  std::map<std::string, TokenRows> token_rows_;
  std::map<std::string, std::string> head_;
};

}  // namespace hs
