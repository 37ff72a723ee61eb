#include <algorithm>
#include <utility>

#include "halfstep/records.h"
#include "src/base/text.h"
#include "src/base/utf8.h"
#include "src/data/chat_passages.h"
#include "src/data/control_tokens.h"
#include "src/tokenizer/encoder.h"
#include "src/tokenizer/rules.h"

namespace hs {

struct DocumentRules {
  Tokenizer tokenizer;
  LayoutOptions options;
  std::optional<ChatTemplate> chat_template;
  std::string why_no_template;
  ControlTokens control_tokens;
  /// Many templates do not know that role, which is OpenAI's name for the system.
  bool has_developer = false;
};

namespace {

using Ids = std::vector<int32_t>;

void count(TokenSequence& sequence, size_t begin, size_t end, bool counts = true) {
  for (size_t i = std::max<size_t>(begin, 1); i < end; ++i) sequence.counted[i] = counts;
}

TokenSequence sequence_of(Ids ids, const Ids& counted = {}) {
  const size_t first = ids.size();
  ids.insert(ids.end(), counted.begin(), counted.end());
  TokenSequence sequence{std::move(ids)};
  sequence.counted.resize(sequence.ids.size());
  count(sequence, first, sequence.ids.size());
  return sequence;
}

/// One document, made ready for its layout. Training and asking both go through it.
class DocumentLayout {
 public:
  DocumentLayout(const DocumentRules& prepared, Document document)
      : prepared_(prepared), rules_(rules_of(prepared.tokenizer)), document_(std::move(document)) {
    const LayoutOptions& options = prepared.options;
    is_chat_ = document_.kind == Document::Kind::messages ||
               (document_.kind == Document::Kind::completion && options.layout == Layout::chat);
    is_chat_ ? prepare_chat() : prepare_plain();
  }

  Ids prompt() const {
    if (!is_chat_) return plain_prompt();
    std::span messages{document_.messages};
    const bool has_answer = !messages.empty() && messages.back().role == "assistant";
    messages =
        messages.first(document_.prompt_messages > 0 ? document_.prompt_messages
                                                     : messages.size() - (has_answer ? 1 : 0));
    Ids ids = ids_of(layout_->render(messages, true).text);
    if (ids.empty()) throw InputError{"the chat template makes no tokens of these messages"};
    require_all_shown(messages);
    return ids;
  }

  EncodedDocument encode(int64_t max_length) const {
    if (!is_chat_) return {{plain_sequence()}};
    const std::vector<Message>& messages = document_.messages;
    std::vector<size_t> answers;
    for (size_t i = counts_all() ? 0 : document_.prompt_messages; i < messages.size(); ++i) {
      if (messages[i].role == "assistant" && (messages[i].counts || counts_all()))
        answers.push_back(i);
    }
    EncodedDocument encoded;
    for_each_passage(rules_, *layout_, messages, answers, encoded.notes,
                     [&](const Passage& passage) {
                       return add_passage(encoded.sequences, passage, max_length);
                     });
    require_all_shown(messages);
    note_unused_variables(encoded.notes);
    return encoded;
  }

 private:
  bool counts_all() const { return prepared_.options.train_on == TrainOn::all; }

  Ids ids_of(std::string_view text) const { return EncodedText{rules_, {text, shield_}}.ids(); }

  void shield() {
    if (prepared_.options.special_tokens == SpecialNames::text)
      shield_ = prepared_.control_tokens.shield(document_);
  }

  // The plain layout.

  void prepare_plain() {
    if (!document_.tools.empty() || !document_.template_options.empty()) {
      throw input_error("the record has ",
                        document_.tools.empty() ? "\"chat_template_kwargs\"" : "\"tools\"",
                        ", which only a chat template can lay out, but data.layout is plain");
    }
    const std::string start = strip_outer_tokens(rules_, document_);
    shield();
    document_.prompt.insert(0, start);
  }

  /// A text that spells the start token itself does not get a second one.
  Ids start_for(const Ids& own) const {
    const Ids& start = rules_.post_processor.prefix();
    return std::ranges::mismatch(start, own).in1 == start.end() ? Ids{} : start;
  }

  Ids plain_prompt() const {
    const Ids own = ids_of(document_.text + document_.prompt);
    Ids ids = sequence_of(start_for(own), own).ids;
    if (!ids.empty()) return ids;
    // Without a prompt, a text starts as one does after another.
    ids = rules_.special.eos ? Ids{*rules_.special.eos} : ids_of("\n");
    if (ids.empty()) throw InputError{"the prompt has no tokens"};
    return ids;
  }

  TokenSequence plain_sequence() const {
    const bool is_text = document_.kind == Document::Kind::text;
    Ids own = is_text || document_.prompt.empty()
                  ? ids_of(document_.text + document_.completion)
                  : encode_continuation(rules_, {document_.completion, shield_});
    Ids before = is_text ? start_for(own) : plain_prompt();
    const std::optional<int32_t> eos = rules_.special.eos;
    if (eos && (own.empty() || own.back() != *eos)) own.push_back(*eos);
    TokenSequence sequence = sequence_of(std::move(before), own);
    if (counts_all()) count(sequence, 0, sequence.ids.size());
    return sequence;
  }

  // The chat layout.

  void prepare_chat() {
    if (!prepared_.chat_template) throw InputError{prepared_.why_no_template};
    std::vector<Message>& messages = document_.messages;
    if (messages.empty() && document_.kind == Document::Kind::completion)
      messages = {{"user", document_.prompt}, {"assistant", document_.completion}};
    require(document_.prompt_messages <= messages.size(), "Document",
            "prompt_messages is more than it has");
    for (Message& message : messages) {
      if (message.role == "developer" && !prepared_.has_developer) message.role = "system";
    }
    shield();
    ChatTemplate::Variables variables = document_.template_options;
    if (!document_.tools.empty()) variables["tools"] = document_.tools;
    layout_ = std::make_unique<const ChatTemplate>(prepared_.chat_template->with(variables));
  }

  /// Templates pass over a role that they do not know, and over tools.
  void require_all_shown(std::span<const Message> messages) const {
    std::vector<Message> marked{messages.begin(), messages.end()};
    const auto mark_of = [](size_t index) { return concatenate(kContentMark, index, kOtherMark); };
    for (size_t i = 0; i < marked.size(); ++i) {
      if (marked[i].role != "assistant") marked[i].content = mark_of(i);
    }
    const std::string text = layout_->try_render(marked, false);
    size_t at = 0;
    for (size_t i = 0; i < marked.size() && !text.empty(); ++i) {
      if (marked[i].role == "assistant" || is_blank(messages[i].content)) continue;
      const size_t found = text.find(mark_of(i), at);
      if (found != std::string::npos) at = found;
      if (found != std::string::npos || text.find(mark_of(i)) != std::string::npos) continue;
      // It is enough that the next answer sees it.
      const auto next = std::ranges::find(marked.begin() + static_cast<int64_t>(i), marked.end(),
                                          "assistant", &Message::role);
      require(
          layout_->try_render({marked.begin(), next}, true).find(mark_of(i)) != std::string::npos,
          "the chat template", "it leaves out message ", i + 1, ", of the role ", marked[i].role,
          "; put its text into another, or use a model whose template has a place for it");
    }
    require(has_calls() || shows_tools(), "the chat template",
            "it has no place for \"tools\"; use a model whose template has, or list them in "
            "data.ignore_fields");
  }

  bool has_calls() const {
    return !std::ranges::all_of(document_.messages, &std::string::empty, &Message::tool_calls);
  }

  bool shows_tools() const {
    if (document_.tools.empty()) return true;
    const std::vector<Message> chat{{"user", "a"}};
    return layout_->with({{"tools", "null"}}).try_render(chat, true) !=
           layout_->try_render(chat, true);
  }

  void note_unused_variables(Notes& notes) const {
    if (has_calls() && !shows_tools())
      notes.insert(
          "had \"tools\", which the chat template leaves out, though it lays out the calls");
    for (const auto& [name, value] : document_.template_options) {
      if (rules_.chat_template.value_or("").find(name) != std::string::npos) continue;
      notes.insert("had chat_template_kwargs that the chat template does not use");
    }
  }

  /// False once later answers would start beyond `max_length` too.
  bool add_passage(std::vector<TokenSequence>& sequences, const Passage& passage,
                   int64_t max_length) const {
    const EncodedText text{rules_, {passage.text, shield_}};
    TokenSequence shared = sequence_of(text.ids());
    if (counts_all()) count(shared, first_new(sequences, shared.ids), shared.ids.size());
    std::vector<TokenSequence> apart;
    bool has_room = true;
    bool ends_in_place = false;
    for (const auto& [index, written, counted] : passage.answers) {
      const auto [first, starts_clean] = text.boundary_at(written.begin);
      const auto [end, ends_clean] = text.boundary_at(written.end);
      const bool is_in_place = starts_clean && ends_clean;
      const bool counts = document_.messages[index].counts;
      if (!is_in_place || !counts) count(shared, first, end, false);
      if (!counts) continue;
      ends_in_place = is_in_place;
      if (is_in_place) {
        for (const Span span : counted) {
          const auto [last, is_clean] = text.boundary_at(span.end);
          count(shared, text.boundary_at(span.begin).tokens_before,
                std::min(last + (is_clean ? 0 : 1), shared.ids.size()));
        }
      } else if (has_room) {
        apart.push_back(on_its_own(passage.text, written));
      }
      // Within a run of tool calls, a prompt may hold reasoning that later ones lose.
      const bool follows_user = index > 0 && document_.messages[index - 1].role == "user";
      has_room &= !follows_user || std::cmp_less(first, max_length);
    }
    if (apart.empty() || std::ranges::count(shared.counted, true) > 0)
      apart.insert(ends_in_place ? apart.end() : apart.begin(), std::move(shared));
    std::ranges::move(apart, std::back_inserter(sequences));
    return has_room;
  }

  /// For an answer whose first token would merge with the prompt's last.
  TokenSequence on_its_own(std::string_view text, Span answer) const {
    return sequence_of(
        ids_of(text.substr(0, answer.begin)),
        encode_continuation(rules_,
                            {text.substr(answer.begin, answer.end - answer.begin), shield_}));
  }

  static size_t first_new(const std::vector<TokenSequence>& earlier, const Ids& ids) {
    return earlier.empty() ? 0 : std::ranges::mismatch(ids, earlier.back().ids).in1 - ids.begin();
  }

  const DocumentRules& prepared_;
  const TokenizerRules& rules_;
  Document document_;
  bool is_chat_ = false;
  std::string shield_;
  std::unique_ptr<const ChatTemplate> layout_;  // for a chat, with the document's variables
};

DocumentRules prepare(const Tokenizer& tokenizer, LayoutOptions options) {
  const TokenizerRules& rules = rules_of(tokenizer);
  options.layout = options.layout.value_or(rules.chat_template ? Layout::chat : Layout::plain);
  std::optional<ChatTemplate> layout;
  std::string why_none;
  // Only a chat needs the template, so only a chat is refused for it.
  try {
    layout = ChatTemplate::of(rules, options.date.value_or(std::time(nullptr)))
                 .with(options.template_options);
    layout->adapt_to_tool_calls();
  } catch (const InputError& error) {
    why_none = error.what();
  }
  const std::vector<Message> chat{{"developer", kContentMark}, {"user", "a"}};
  const bool has_developer =
      layout && layout->try_render(chat, true).find(kContentMark) != std::string::npos;
  return {tokenizer, std::move(options), layout, why_none, {rules, layout}, has_developer};
}

}  // namespace

std::string render_chat(const Tokenizer& tokenizer, std::span<const Message> messages,
                        bool add_generation_prompt) {
  ChatTemplate layout = ChatTemplate::of(rules_of(tokenizer));
  layout.adapt_to_tool_calls();
  return layout.render(messages, add_generation_prompt).text;
}

DocumentEncoder::DocumentEncoder(const Tokenizer& tokenizer, const LayoutOptions& options)
    : rules_(std::make_shared<const DocumentRules>(prepare(tokenizer, options))) {}

Layout DocumentEncoder::layout() const { return rules_->options.layout.value_or(Layout::plain); }

EncodedDocument DocumentEncoder::encode(const Document& document, int64_t max_length) const {
  return DocumentLayout{*rules_, document}.encode(max_length);
}

Ids DocumentEncoder::prompt(const Document& document) const {
  return DocumentLayout{*rules_, document}.prompt();
}

std::optional<std::string> DocumentEncoder::special_token_in(const Document& document) const {
  if (document.kind != Document::Kind::completion || layout() == Layout::chat)
    return rules_->control_tokens.first_in(document);
  Document plain{.prompt = document.prompt, .completion = document.completion};
  strip_outer_tokens(rules_of(rules_->tokenizer), plain);
  return rules_->control_tokens.first_in(plain);
}

}  // namespace hs
