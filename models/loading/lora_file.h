// A LoRA checkpoint holds only adapters. Its lora.json says what they are, and what they adapt.
#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "halfstep/transformer_config.h"

namespace hs {

inline constexpr const char* kLoraFile = "lora.json";

/// The model that adapters were trained on: a Hugging Face folder or a checkpoint.
struct BaseReference {
  /// Reads all of the model's weights.
  static BaseReference to(const std::filesystem::path& folder);

  /// Throws InputError unless `folder` still holds those weights.
  void check() const;

  std::filesystem::path folder;
  std::map<std::string, std::string> checksums;  // of its weights' files
};

struct LoraFile {
  /// The base is looked for where it was, and then where it was relative to the checkpoint.
  static LoraFile read(const std::filesystem::path& path);
  void write(const std::filesystem::path& path) const;

  LoraOptions options;
  BaseReference base;
};

}  // namespace hs
