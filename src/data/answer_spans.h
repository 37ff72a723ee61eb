// Where the assistant's turns lie in a chat that a template has laid out.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "src/tokenizer/chat_template.h"

namespace hs {

/// Offsets in bytes.
struct AnswerSpan {
  size_t begin;
  size_t end;
  /// Up to here, what follows is the template's own text and no message's.
  size_t closing_end;
};

/// `text` is what the template makes of `messages`, with no generation prompt. A span has what the
/// template kept of a turn's content. A turn that it left out has none.
std::vector<AnswerSpan> answer_spans(const ChatTemplate& layout, std::span<const Message> messages,
                                     const std::string& text);

}  // namespace hs
