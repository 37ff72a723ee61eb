// Models of the Hugging Face Hub. Its own client fetches them, with the user's cache and token.
#pragma once

#include <filesystem>

#include "halfstep/log.h"

namespace hs {

/// False for a path that exists, or that starts with a folder which does, as runs/typo would.
bool names_hub_model(const std::filesystem::path& name);

/// For a Hub id, the folder that `hf download` has filled, and for anything else `name` itself.
/// Throws InputError if the download fails.
std::filesystem::path fetched(const std::filesystem::path& name, const Logger& log);

}  // namespace hs
