// Reading a folder's FolderSettings, and writing them to a checkpoint or an export.
#pragma once

#include <memory>

#include "models/shared/folder_settings.h"

namespace hs {

inline constexpr const char* kSentenceModules = "modules.json";
inline constexpr const char* kSentenceConfig = "config_sentence_transformers.json";

/// Null for a decoder that was trained from scratch.
std::shared_ptr<const FolderSettings> read_folder_settings(const std::filesystem::path& folder,
                                                           bool is_checkpoint,
                                                           const TransformerConfig& shape);

/// An export's config.json is not written here, since it takes more.
void write_folder_settings(const std::filesystem::path& folder, bool is_checkpoint,
                           const FolderSettings& settings);

}  // namespace hs
