#include <algorithm>
#include <utility>

#include "halfstep/records.h"
#include "src/data/answer_spans.h"
#include "src/tokenizer/added_tokens.h"
#include "src/tokenizer/encoder.h"
#include "src/tokenizer/rules.h"

namespace hs {
namespace {

using Ids = std::vector<int32_t>;

bool ends_generation(const TokenizerRules& rules, int32_t id) {
  return std::ranges::find(rules.end_tokens, id) != rules.end_tokens.end();
}

bool is_special(const TokenizerRules& rules, int32_t id) {
  const auto added = rules.added.find(rules.spellings[id]);
  return added != rules.added.end() && (added->second.special || ends_generation(rules, id));
}

AddedTokenFinder special_tokens_of(const TokenizerRules& rules) {
  std::vector<AddedToken> tokens;
  for (const auto& [content, token] : rules.added) {
    if (is_special(rules, token.id)) tokens.push_back(token);
  }
  return AddedTokenFinder{std::move(tokens)};
}

ChatTemplate template_of(const Tokenizer& tokenizer, std::time_t date) {
  const std::optional<std::string>& source = tokenizer.chat_template();
  if (!source) {
    throw InputError{
        "the tokenizer has no chat template to lay out messages with; use an instruct model's, put "
        "a chat_template.jinja beside its tokenizer.json, or give a prompt and a completion"};
  }
  const auto& [bos, eos, pad, unk] = tokenizer.special_tokens();
  ChatTemplate::Variables variables;
  for (const auto& [name, id] : {std::pair{"bos_token", bos}, std::pair{"eos_token", eos},
                                 std::pair{"pad_token", pad}, std::pair{"unk_token", unk}}) {
    if (id) variables[name] = tokenizer.token_text(*id);
  }
  return {*source, chat_template_path(rules_of(tokenizer).files), std::move(variables), date};
}

/// A text that spells the start token itself does not get a second one.
Ids after_start_tokens(const TokenizerRules& rules, const Ids& own) {
  const Ids& start = rules.post_processor.prefix();
  const bool has_them = std::ranges::mismatch(start, own).in1 == start.end();
  Ids ids = has_them ? Ids{} : start;
  ids.insert(ids.end(), own.begin(), own.end());
  return ids;
}

/// One past the token that ends an answer's turn. That is an end token in the template's text after
/// it, such as Llama 2's after a space; failing that, whatever token the template goes on with.
size_t turn_end(const TokenizerRules& rules, const EncodedText& text, const AnswerSpan& answer) {
  const auto [next, content_end] = text.boundary_at(answer.end);
  if (answer.closing_end == answer.end) return content_end;
  if (next < text.ids().size() && is_special(rules, text.ids()[next])) return next + 1;
  const size_t closing_end = text.boundary_at(answer.closing_end).count_before;
  for (size_t i = next; i < closing_end; ++i) {
    if (ends_generation(rules, text.ids()[i])) return i + 1;
  }
  return std::min(next + 1, closing_end);
}

void count(EncodedDocument& document, size_t begin, size_t end) {
  for (size_t i = std::max<size_t>(begin, 1); i < end; ++i) document.counted[i] = true;
}

EncodedDocument uncounted(Ids ids) {
  const size_t size = ids.size();
  return {std::move(ids), std::vector<bool>(size)};
}

}  // namespace

std::string render_chat(const Tokenizer& tokenizer, std::span<const Message> messages,
                        bool add_generation_prompt) {
  return template_of(tokenizer, std::time(nullptr)).render(messages, add_generation_prompt);
}

struct DocumentRules {
  const ChatTemplate& layout() const {
    if (!chat_template) throw InputError{why_no_template};
    return *chat_template;
  }

  AddedTokenFinder special_tokens;
  std::optional<ChatTemplate> chat_template{};
  std::string why_no_template{};
};

DocumentEncoder::DocumentEncoder(Tokenizer tokenizer, TrainOn train_on,
                                 std::optional<std::time_t> date)
    : tokenizer_(std::move(tokenizer)), train_on_(train_on) {
  DocumentRules prepared{special_tokens_of(rules_of(tokenizer_))};
  // Only a chat needs the template, so only a chat is refused for it.
  try {
    prepared.chat_template = template_of(tokenizer_, date.value_or(std::time(nullptr)));
  } catch (const InputError& error) {
    prepared.why_no_template = error.what();
  }
  prepared_ = std::make_shared<DocumentRules>(std::move(prepared));
}

EncodedDocument DocumentEncoder::encode(const Document& document) const {
  if (document.kind == Document::Kind::messages) return encode_chat(document.messages);
  if (document.kind == Document::Kind::text) return encode_text(document.text, 0);
  return encode_text(document.prompt + document.completion,
                     train_on_ == TrainOn::all ? 0 : document.prompt.size());
}

EncodedDocument DocumentEncoder::encode_text(const std::string& text, size_t counted_from) const {
  const TokenizerRules& rules = rules_of(tokenizer_);
  const EncodedText own{rules, text};
  Ids ids = after_start_tokens(rules, own.ids());
  const size_t first = ids.size() - own.ids().size() + own.boundary_at(counted_from).first_after;
  const std::optional<int32_t> eos = rules.special.eos;
  if (eos && (ids.size() == first || ids.back() != *eos)) ids.push_back(*eos);
  EncodedDocument document = uncounted(std::move(ids));
  count(document, first, document.ids.size());
  return document;
}

EncodedDocument DocumentEncoder::encode_chat(std::span<const Message> messages) const {
  const TokenizerRules& rules = rules_of(tokenizer_);
  const std::string text = prepared_->layout().render(messages, false);
  const EncodedText encoded{rules, text};
  EncodedDocument document = uncounted(encoded.ids());
  if (train_on_ == TrainOn::all) {
    count(document, 0, document.ids.size());
    return document;
  }
  for (const AnswerSpan& answer : answer_spans(prepared_->layout(), messages, text)) {
    count(document, encoded.boundary_at(answer.begin).first_after,
          turn_end(rules, encoded, answer));
  }
  return document;
}

std::optional<std::string> DocumentEncoder::special_token_in(const Document& document) const {
  std::optional<std::string> found;
  const auto look_in = [&](std::string_view text) {
    prepared_->special_tokens.split(text, [&](std::string_view /*piece*/, const AddedToken* token) {
      if (token && !found) found = token->content;
    });
  };
  look_in(document.text);
  look_in(document.prompt + document.completion);
  for (const Message& message : document.messages) look_in(message.content);
  return found;
}

Ids DocumentEncoder::text_prompt(std::string_view text) const {
  const TokenizerRules& rules = rules_of(tokenizer_);
  Ids ids = after_start_tokens(rules, tokenizer_.encode_plain(text));
  if (!ids.empty()) return ids;
  // Without a prompt, a text starts as one does after another.
  if (rules.special.eos) return {*rules.special.eos};
  ids = tokenizer_.encode_plain("\n");
  if (ids.empty()) throw InputError{"the prompt has no tokens"};
  return ids;
}

Ids DocumentEncoder::chat_prompt(std::span<const Message> messages) const {
  Ids ids = tokenizer_.encode_plain(prepared_->layout().render(messages, true));
  if (ids.empty()) throw InputError{"the chat template makes no tokens of these messages"};
  return ids;
}

}  // namespace hs
