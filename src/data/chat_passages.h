// A chat as texts in which each answer stands whole after the prompt that it is asked with.
#pragma once

#include <functional>

#include "src/data/chat_turn.h"

namespace hs {

/// Answers share one for as long as each prompt starts with the turn before it.
struct Passage {
  struct Answer {
    /// Of the chat's messages.
    size_t index;
    Span written;
    std::vector<Span> counted;
  };

  std::string text;
  std::vector<Answer> answers;
};

/// Gives `take` the passages of the messages at `answers`, in order, until it returns false. The
/// work is linear in the text that it gets.
void for_each_passage(const TokenizerRules& rules, const ChatTemplate& layout,
                      std::span<const Message> messages, std::span<const size_t> answers,
                      Notes& notes, const std::function<bool(const Passage&)>& take);

}  // namespace hs
