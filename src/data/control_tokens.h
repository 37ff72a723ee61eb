// The tokens that steer a model, whose names must stay text in what a user wrote.
#pragma once

#include <optional>

#include "halfstep/records.h"
#include "src/tokenizer/added_tokens.h"
#include "src/tokenizer/chat_template.h"

namespace hs {

/// A start token before a plain prompt and an end token after its completion are those tokens, so
/// this takes them off. It returns the first of them, or "".
std::string strip_outer_tokens(const TokenizerRules& rules, Document& document);

class ControlTokens {
 public:
  /// The special tokens, and the other added tokens with which `layout` marks its turns.
  ControlTokens(const TokenizerRules& rules, const std::optional<ChatTemplate>& layout);

  std::optional<std::string> first_in(const Document& document) const;

  /// Puts a shield into each name, and returns it for the encoder; "" if there is no name. A text,
  /// which has no layout but its own, stays as it is.
  std::string shield(Document& document) const;

  /// As `Tokenizer::encode_input`, with the names as text, except for an end token at the end.
  EncodedInput encode_input(const TokenizerRules& rules, const std::string& text,
                            std::optional<int64_t> max_length) const;

 private:
  AddedTokenFinder finder_;
};

}  // namespace hs
