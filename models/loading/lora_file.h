// A LoRA checkpoint holds only adapters. Its lora.json says what they are, and what they adapt.
#pragma once

#include <filesystem>
#include <functional>
#include <future>
#include <map>
#include <string>

#include "halfstep/quantization.h"
#include "halfstep/transformer_config.h"

namespace hs {

inline constexpr const char* kLoraFile = "lora.json";
inline constexpr const char* kKeptBase = "base";
/// Its key there, and in the metadata of an export.
inline constexpr const char* kFrozenType = "frozen_dtype";

/// Whether it is a LoRA run's checkpoint or a folder of peft.
bool holds_adapters(const std::filesystem::path& folder);

/// The model that adapters were trained on: a Hugging Face folder or a checkpoint.
struct BaseReference {
  /// It has no checksums yet.
  static BaseReference to(const std::filesystem::path& folder);
  /// Reads all of the model's weights, unless it has them already.
  BaseReference with_checksums() const;

  /// Throws InputError unless `folder` still holds those weights.
  void check() const;

  /// A run removes and replaces its checkpoints. So a base that is one goes among the LoRA run's
  /// `checkpoints` too, as hard links where it can, and is read from there.
  void keep_in(const std::filesystem::path& checkpoints) const;
  bool is_kept() const;

  std::filesystem::path folder;
  /// The Hub id or own name of the folder that it was first read from.
  std::string name{};
  std::map<std::string, std::string> checksums{};  // of its weights' files; peft stores none
};

struct LoraFile {
  /// The base is looked for in the run, where it was, and where it was relative to the checkpoint.
  static LoraFile read(const std::filesystem::path& path);
  void write(const std::filesystem::path& path) const;
  /// Calls `read` while the base is checked, which is done only once.
  void with_checked_base(const std::function<void()>& read) const;

  LoraOptions options;
  BaseReference base;
  FrozenType frozen_dtype = FrozenType::automatic;
  mutable std::shared_future<void> base_check{};
};

}  // namespace hs
