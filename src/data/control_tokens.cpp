#include "src/data/control_tokens.h"

#include <algorithm>

#include "src/base/text.h"
#include "src/base/utf8.h"
#include "src/data/chat_turn.h"
#include "src/tokenizer/encoder.h"
#include "src/tokenizer/rules.h"

namespace hs {
namespace {

template <class SomeDocument, class Visit>
void for_each_text(SomeDocument& document, const Visit& visit) {
  for (auto* text : {&document.prompt, &document.completion, &document.tools}) visit(*text);
  for (auto& [name, value] : document.template_options) visit(value);
  for (auto& message : document.messages) {
    for (auto* text : {&message.content, &message.reasoning, &message.tool_calls, &message.name,
                       &message.tool_call_id}) {
      visit(*text);
    }
  }
}

/// None of its ends is also its start, so no digits beside it can make a second one.
std::string shield_for(const Document& document) {
  for (uint64_t number = 073016524713062754;; ++number) {
    const std::string shield = concatenate('9', std::oct, number);
    bool is_used = false;
    for_each_text(document, [&](const std::string& text) {
      is_used |= text.find(shield) != std::string::npos;
    });
    if (!is_used) return shield;
  }
}

}  // namespace

std::string strip_outer_tokens(const TokenizerRules& rules, Document& document) {
  const auto spelling = [&](std::optional<int32_t> id) { return id ? rules.spellings[*id] : ""; };
  std::string start = spelling(rules.special.bos);
  const std::string end = spelling(rules.special.eos);
  if (document.completion.ends_with(end))
    document.completion.resize(document.completion.size() - end.size());
  if (!document.prompt.starts_with(start)) return "";
  document.prompt.erase(0, start.size());
  return start;
}

ControlTokens::ControlTokens(const TokenizerRules& rules,
                             const std::optional<ChatTemplate>& layout) {
  const std::vector<Message> chat{{"user", ""}, {"assistant", ""}, {"user", ""}};
  const std::string frame = layout ? layout->try_render(chat, true) : "";
  std::vector<AddedToken> tokens;
  for (const auto& [content, token] : rules.added) {
    // Records spell reasoning with these two.
    if (content == kThinkStart || content == kThinkEnd || is_blank(content)) continue;
    const bool marks_turns =
        (content[0] == '<' || content[0] == '[') && frame.find(content) != std::string::npos;
    const bool marks_gap = content.starts_with("<extra_id_");  // which T5 is to fill
    if ((token.special && !marks_gap) || marks_turns ||
        std::ranges::count(rules.end_tokens, token.id) > 0)
      tokens.push_back({content, token.id});
  }
  finder_ = AddedTokenFinder{std::move(tokens)};
}

std::optional<std::string> ControlTokens::first_in(const Document& document) const {
  std::optional<std::string> found;
  const auto look_in = [&](const std::string& text) {
    finder_.split(text, [&](std::string_view /*piece*/, const AddedToken* token) {
      if (token && !found) found = token->content;
    });
  };
  look_in(document.text);
  for_each_text(document, look_in);
  return found;
}

std::string ControlTokens::shield(Document& document) const {
  if (document.kind == Document::Kind::text || !first_in(document)) return "";
  std::string shield = shield_for(document);
  const std::function<std::string(std::string_view)> shielded = [&](std::string_view text) {
    std::string result;
    finder_.split(text, [&](std::string_view piece, const AddedToken* token) {
      const size_t first = token ? first_unit(piece).size : piece.size();
      result += piece.substr(0, first);
      if (first < piece.size()) result += shield + shielded(piece.substr(first));
    });
    return result;
  };
  for_each_text(document, [&](std::string& text) { text = shielded(text); });
  return shield;
}

EncodedInput ControlTokens::encode_input(const TokenizerRules& rules, const std::string& text,
                                         std::optional<int64_t> max_length) const {
  Document document{.kind = Document::Kind::completion, .completion = text};
  strip_outer_tokens(rules, document);
  const std::string used = shield(document);
  return rules.post_processor.apply(EncodedText{rules, {document.completion, used}}.ids(),
                                    std::nullopt, max_length, rules.truncates_start);
}

}  // namespace hs
