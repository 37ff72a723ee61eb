// How an answer ends in a chat template, which need not be with the tokenizer's end token.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace hs {

struct TokenizerRules;

struct TurnEnd {
  /// What the model writes last.
  std::optional<int32_t> token;
  /// What the template puts at the end of a last answer, but the model does not write.
  std::string trailer;
  /// Whether the template leaves the token to the next turn, or never writes it.
  bool is_implied = false;
};

/// Finds `rules.turn_end` by running the chat template, and makes its token an end token. A
/// template that cannot be run is refused only when it is needed.
void add_turn_end(TokenizerRules& rules);

}  // namespace hs
