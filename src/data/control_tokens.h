// The tokens that steer a model, whose names must stay text in what a user wrote.
#pragma once

#include <optional>

#include "halfstep/records.h"
#include "src/tokenizer/added_tokens.h"
#include "src/tokenizer/chat_template.h"

namespace hs {

class ControlTokens {
 public:
  /// The special tokens, and the other added tokens with which `layout` marks its turns.
  ControlTokens(const TokenizerRules& rules, const std::optional<ChatTemplate>& layout);

  std::optional<std::string> first_in(const Document& document) const;

  /// Puts a shield into each name, and returns it for the encoder; "" if there is no name. A text,
  /// which has no layout but its own, stays as it is.
  std::string shield(Document& document) const;

 private:
  AddedTokenFinder finder_;
};

}  // namespace hs
