// One answer of a chat as text: the prompt that it is asked with, and what the model then writes.
#pragma once

#include <set>

#include "src/tokenizer/chat_template.h"

namespace hs {

inline constexpr std::string_view kThinkStart = "<think>";
inline constexpr std::string_view kThinkEnd = "</think>";

using jinja::Span;
using Notes = std::set<std::string>;

struct ChatTurn {
  /// The prompt, and from `answer_start` on the answer, through the token that ends it.
  std::string text;
  size_t answer_start = 0;
  /// The answer, or what the template marks as generated.
  std::vector<Span> counted{};
  /// What the template writes after it if the chat ends here.
  std::string trailer{};
};

/// For the last of `messages`. What the template would leave out of it is put back, with a note.
ChatTurn last_turn(const TokenizerRules& rules, const ChatTemplate& layout,
                   std::span<const Message> messages, Notes& notes);

}  // namespace hs
