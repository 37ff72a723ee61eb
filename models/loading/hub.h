// Hugging Face's cache on this machine. Nothing here uses the network.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace hs {

std::filesystem::path hub_cache();

/// Whether it has the form of a name on the Hub, such as Qwen/Qwen2.5-0.5B or gpt2.
bool is_hub_id(const std::string& name);

/// How a path is named in what is shared: by its Hub id if it is a model of that cache, and else by
/// its last part.
std::string public_name(const std::filesystem::path& path);

/// The folder that `hf download` has made for a Hub id, if any.
std::optional<std::filesystem::path> in_hub_cache(const std::string& id);

}  // namespace hs
