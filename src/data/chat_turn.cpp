// A template shows an answer as history has it, which is not always what the model has to write.
#include "src/data/chat_turn.h"

#include <algorithm>

#include "src/base/text.h"
#include "src/base/utf8.h"
#include "src/formats/json.h"
#include "src/jinja/strings.h"
#include "src/tokenizer/rules.h"

namespace hs {
namespace {

constexpr size_t kNowhere = std::string::npos;

bool has(std::string_view text, std::string_view part) { return text.find(part) != kNowhere; }

std::string_view without_start(std::string_view text, std::string_view start) {
  const size_t first = std::min(text.find_first_not_of(kSpaces), text.size());
  return text.substr(first).starts_with(start) ? text.substr(first + start.size()) : text;
}

/// Whether `written` has all that the answer says, in order, whatever the spaces and think tags.
bool keeps(std::string_view written, const Message& answer) {
  std::string said = answer.reasoning + ' ' + answer.content;
  said = replace_all(replace_all(said, kThinkStart, " "), kThinkEnd, " ");
  size_t at = 0;
  jinja::split_at_spaces(said, -1, [&](std::string_view word) {
    if (at != kNowhere) at = written.find(word, at);
    if (at != kNowhere) at += word.size();
  });
  return at != kNowhere;
}

class TurnMaker {
 public:
  TurnMaker(const TokenizerRules& rules, const ChatTemplate& layout,
            std::span<const Message> messages, Notes& notes)
      : rules_(rules),
        layout_(layout),
        before_(messages.first(messages.size() - 1)),
        answer_(messages.back()),
        notes_(notes),
        prompt_(layout.render(before_, true)),
        whole_(layout.render(messages, false)) {}

  ChatTurn make() const {
    const size_t start = prompt_.text.size();
    const bool follows_prompt = whole_.text.starts_with(prompt_.text);
    std::string written = follows_prompt ? whole_.text.substr(start) : written_for(answer_);
    if (!keeps(written, answer_)) written = with_all_put_back();
    require_calls_in(written);
    ChatTurn turn{prompt_.text + in_step_with_prompt(std::move(written)), start};
    const bool is_as_rendered = turn.text == whole_.text;
    end_turn(turn);
    if (is_as_rendered && whole_.marked.size() > prompt_.marked.size()) {
      count_marked(turn);
    } else {
      turn.counted = {{start, turn.text.size()}};
    }
    return turn;
  }

 private:
  /// From where the template's text for `answer` parts from the prompt. A mark at the end of the
  /// last message gets past what differs earlier, such as a system prompt that has moved.
  std::string written_for(const Message& answer) const {
    std::vector<Message> messages{before_.begin(), before_.end()};
    if (!messages.empty()) messages.back().content += kOtherMark;
    const auto rendered = [&](bool add_generation_prompt) {
      const std::string text = layout_.render(messages, add_generation_prompt).text;
      return text.substr(has(text, kOtherMark) ? text.rfind(kOtherMark) : 0);
    };
    const std::string prompt = rendered(true);
    messages.push_back(answer);
    const std::string whole = rendered(false);
    size_t shared = std::ranges::mismatch(prompt, whole).in1 - prompt.begin();
    // Not inside a tag or a word, as between <think> and </think>.
    const size_t least = prompt.starts_with(kOtherMark) ? kOtherMark.size() : 0;
    while (shared < prompt.size() && shared > least && !has(" \n>]:", prompt.substr(shared - 1, 1)))
      --shared;
    return whole.substr(shared);
  }

  std::string with_all_put_back() const {
    Message stand_in = answer_;
    stand_in.content = kContentMark;
    std::string frame = written_for(stand_in);
    std::string content = answer_.content;
    const bool shows_reasoning =
        !is_blank(answer_.reasoning) && keeps(frame, {.reasoning = answer_.reasoning});
    if (!is_blank(answer_.reasoning) && !shows_reasoning) {
      content = concatenate(kThinkStart, '\n', trimmed(answer_.reasoning), '\n', kThinkEnd, "\n\n",
                            content);
      if (!has(prompt_.text + frame, kThinkStart)) {
        notes_.insert(
            "had reasoning that the chat template has no place for, so it is trained in a "
            "think block before the answer");
      }
    }
    const size_t mark = frame.find(kContentMark);
    if (mark == kNowhere) {
      require(!answer_.tool_calls.empty(), "the chat template",
              "it leaves out the answer in message ", before_.size() + 1);
      notes_.insert(
          "had a text beside tool calls, which the chat template leaves out, so it is trained "
          "before them");
      return content + '\n' + frame;
    }
    // The content's think block takes the place of the template's empty one.
    const bool has_empty_block = !shows_reasoning && frame.find(kThinkEnd) < mark;
    if (has_empty_block && has(content, kThinkEnd)) frame.erase(0, mark);
    return replace_all(frame, kContentMark, content);
  }

  /// Gives the answer one whole think block, or none, whatever the prompt has begun.
  std::string in_step_with_prompt(std::string written) const {
    const std::string_view prompt = trimmed(prompt_.text);
    const bool thinks = has(written, kThinkEnd);
    if (prompt.ends_with(kThinkStart)) {
      std::string_view rest = without_start(written, kThinkStart);
      if (rest.size() < written.size() && prompt_.text.ends_with('\n') && rest.starts_with('\n'))
        rest.remove_prefix(1);
      return thinks ? std::string{rest} : concatenate(kThinkEnd, "\n\n", rest);
    }
    if (!thinks || !prompt.ends_with(kThinkEnd)) return written;
    notes_.insert(
        "had reasoning, though the template's prompt turns that off; data.template_options "
        "can turn it on, as {enable_thinking: true} does for many");
    return has(written, kThinkStart) ? written : concatenate(kThinkStart, '\n', written);
  }

  void require_calls_in(const std::string& written) const {
    if (answer_.tool_calls.empty()) return;
    size_t at = 0;
    for (const Json& call : Json::parse(answer_.tool_calls)) {
      const std::string name = call.value(Json::json_pointer{"/function/name"}, Json{}).dump();
      at = written.find(trimmed(name, "\""), at);
      require(at++ != kNowhere, "the chat template",
              "it has no place for the \"tool_calls\" of message ", before_.size() + 1,
              "; use a model whose template has, or write each call into a content");
    }
  }

  void end_turn(ChatTurn& turn) const {
    const auto& [token, trailer, is_implied] = rules_.turn_end;
    if (std::string_view{turn.text}.substr(turn.answer_start).ends_with(trailer)) {
      turn.text.resize(turn.text.size() - trailer.size());
      if (!is_implied) turn.trailer = trailer;
    }
    // Some templates that end every other answer do not end a tool call.
    const std::string_view written = trimmed(std::string_view{turn.text}.substr(turn.answer_start));
    const auto ends_it = [&](int32_t id) { return written.ends_with(rules_.spellings[id]); };
    const bool needs_end = is_implied || !answer_.tool_calls.empty();
    if (token && needs_end && std::ranges::none_of(rules_.end_tokens, ends_it))
      turn.text += implied_end(*token);
  }

  /// After a call, that is the token with which a tool's message starts.
  std::string implied_end(int32_t usual) const {
    if (answer_.tool_calls.empty()) return rules_.spellings[usual];
    std::vector<Message> messages{before_.begin(), before_.end()};
    messages.insert(messages.end(), {answer_, {"tool", "a"}});
    const std::string longer = layout_.try_render(messages, false);
    for (const int32_t id : rules_.end_tokens) {
      if (longer.starts_with(whole_.text + rules_.spellings[id])) return rules_.spellings[id];
    }
    return rules_.spellings[usual];
  }

  /// The token that ends the turn counts in any case, or the model would never stop.
  void count_marked(ChatTurn& turn) const {
    turn.counted.assign(whole_.marked.begin() + std::ssize(prompt_.marked), whole_.marked.end());
    // Marks leave out white space that a tokenizer would join to the prompt, but it must be
    // written.
    size_t& first = turn.counted.front().begin;
    if (first > turn.answer_start &&
        is_blank(turn.text.substr(turn.answer_start, first - turn.answer_start)))
      first = turn.answer_start;
    const size_t end = turn.text.size();
    const size_t marked_end = turn.counted.back().end;
    if (marked_end < end) turn.counted.push_back({std::max(marked_end, turn.answer_start), end});
    const size_t more = std::min(std::max(marked_end, end) - end, turn.trailer.size());
    turn.text += turn.trailer.substr(0, more);
    turn.trailer.erase(0, more);
  }

  const TokenizerRules& rules_;
  const ChatTemplate& layout_;
  std::span<const Message> before_;
  const Message& answer_;
  Notes& notes_;
  jinja::Rendering prompt_;
  jinja::Rendering whole_;
};

}  // namespace

ChatTurn last_turn(const TokenizerRules& rules, const ChatTemplate& layout,
                   std::span<const Message> messages, Notes& notes) {
  return TurnMaker{rules, layout, messages, notes}.make();
}

}  // namespace hs
