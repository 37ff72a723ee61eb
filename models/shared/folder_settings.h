#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "halfstep/transformer_config.h"
#include "src/formats/json.h"

namespace hs {

/// What a Hugging Face folder says of its model besides the shape, the weights and the tokenizer.
/// It goes through a run's checkpoints into the export.
struct FolderSettings {
  /// Where one of `files` was read from. A checkpoint has no subfolders, so there it has a flat
  /// name.
  std::filesystem::path path_of(const std::string& name) const;

  std::filesystem::path folder;
  bool is_checkpoint = false;
  /// The keys of its config.json that a fine-tune leaves true.
  Json config = Json::object();
  DropoutRates dropout{};
  /// Those of sentence-transformers, by names such as 1_Pooling/config.json.
  std::map<std::string, std::string> files{};
};

}  // namespace hs
