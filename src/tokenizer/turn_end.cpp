#include "src/tokenizer/turn_end.h"

#include <algorithm>

#include "src/base/text.h"
#include "src/tokenizer/chat_template.h"
#include "src/tokenizer/rules.h"

namespace hs {
namespace {

struct ClosingToken {
  int32_t id;
  size_t end;
};

/// The added tokens in what follows an answer. One that words follow opens the next turn, unless
/// it is the first.
std::vector<ClosingToken> closing_tokens(const TokenizerRules& rules, std::string_view closing) {
  std::vector<AddedToken> added;
  for (const auto& [content, token] : rules.added) {
    if (!is_blank(content) && closing.find(content) != std::string::npos)
      added.push_back({content, token.id});
  }
  std::vector<ClosingToken> tokens;
  size_t end = 0;
  bool is_over = false;
  AddedTokenFinder{added}.split(closing, [&](std::string_view piece, const AddedToken* token) {
    if (is_over) return;
    end += piece.size();
    if (token) tokens.push_back({token->id, end});
    is_over = !token && !is_blank(piece) && !tokens.empty();
    if (is_over && tokens.size() > 1) tokens.pop_back();
  });
  return tokens;
}

TurnEnd find_turn_end(const TokenizerRules& rules) {
  const ChatTemplate layout = ChatTemplate::of(rules);
  const auto after_answer = [](const std::string& text) {
    const size_t mark = text.rfind(kContentMark);
    const std::string rest =
        mark == std::string::npos ? "" : text.substr(mark + kContentMark.size());
    return rest.substr(0, rest.find(kOtherMark));
  };
  const std::vector<Message> chat{{"user", "a"}, {"assistant", kContentMark}, {"user", kOtherMark}};
  const std::string last = after_answer(layout.render(std::span{chat}.first(2), false).text);
  const std::string earlier = after_answer(layout.try_render(chat, true));

  std::vector<ClosingToken> tokens = closing_tokens(rules, last);
  if (tokens.empty()) {
    // GLM's turns end where the next one's token comes.
    tokens = closing_tokens(rules, earlier);
    const bool is_next = !tokens.empty() && is_blank(last) &&
                         trimmed(earlier).starts_with(rules.spellings[tokens.front().id]);
    if (is_next) return {tokens.front().id, last, true};
    return rules.special.eos ? TurnEnd{rules.special.eos, last, true} : TurnEnd{};
  }
  // Phi's template adds an end token to the whole chat.
  const size_t shared = std::ranges::mismatch(last, earlier).in1 - last.begin();
  while (tokens.size() > 1 && tokens.back().end > shared) tokens.pop_back();
  const auto declared = std::ranges::find_if(tokens, [&](const ClosingToken& token) {
    return std::ranges::count(rules.end_tokens, token.id) > 0;
  });
  const ClosingToken token = declared != tokens.end() ? *declared : tokens.back();
  return {token.id, last.substr(token.end)};
}

}  // namespace

void add_turn_end(TokenizerRules& rules) {
  if (!rules.chat_template) return;
  try {
    rules.turn_end = find_turn_end(rules);
  } catch (const InputError&) {
    return;
  }
  const std::optional<int32_t> token = rules.turn_end.token;
  if (token && std::ranges::count(rules.end_tokens, *token) == 0)
    rules.end_tokens.push_back(*token);
}

}  // namespace hs
