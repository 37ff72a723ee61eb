#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace hs::config {

/// What the configs of transformers, trl, peft, axolotl and LlamaFactory call one of our keys.
struct ForeignKey {
  std::string_view ours;
  std::vector<std::string_view> theirs;
  /// Where the value does not carry over as it is.
  std::string_view note{};
};

const std::vector<ForeignKey>& foreign_keys();

/// What to write in place of such a key, in whichever section it stands.
std::optional<std::string> advice_on_foreign_key(const std::string& key);

}  // namespace hs::config
