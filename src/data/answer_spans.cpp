// Searching the text for an answer could find it in a question, or miss it once it is trimmed. So
// the template is run on marks in place of contents, which shows where it puts them.
#include "src/data/answer_spans.h"

#include <algorithm>
#include <optional>
#include <string_view>

#include "src/base/require.h"
#include "src/base/text.h"

namespace hs {
namespace {

constexpr size_t kNowhere = std::string::npos;

/// Of noncharacters, which Unicode keeps for a program's own use.
constexpr std::string_view kMarkStart = "\uFDD0";
constexpr std::string_view kMarkEnd = "\uFDD1";

std::string mark_of(size_t number) {
  return std::string{kMarkStart}.append(std::to_string(number)).append(kMarkEnd);
}

bool is_answer(const Message& message) { return message.role == "assistant"; }

size_t common_start(std::string_view a, std::string_view b) {
  return std::ranges::mismatch(a, b).in1 - a.begin();
}

size_t common_end(std::string_view a, std::string_view b) {
  return std::mismatch(a.rbegin(), a.rend(), b.rbegin(), b.rend()).first - a.rbegin();
}

class AnswerFinder {
 public:
  AnswerFinder(const ChatTemplate& layout, std::span<const Message> messages, std::string_view text)
      : layout_(layout), messages_(messages), text_(text) {
    std::vector<Message> marked{messages.begin(), messages.end()};
    for (size_t i = 0; i < marked.size(); ++i) marked[i].content = mark_of(i);
    outline_ = layout.render(marked, false);
  }

  /// The usual case, which needs no more rendering: the text is the outline with each content in
  /// its place, whole or trimmed.
  std::optional<std::vector<AnswerSpan>> by_outline() const {
    std::vector<AnswerSpan> spans;
    std::string_view outline = outline_;
    size_t at = own_text_of(outline).size();
    if (!text_.starts_with(own_text_of(outline))) return std::nullopt;
    outline.remove_prefix(at);
    for (size_t i = 0; i < messages_.size(); ++i) {
      const std::string mark = mark_of(i);
      if (!outline.starts_with(mark)) return std::nullopt;
      const std::string_view closing = own_text_of(outline.substr(mark.size()));
      const std::optional<size_t> end = end_of(messages_[i].content, at, closing);
      if (!end) return std::nullopt;
      if (is_answer(messages_[i])) spans.push_back({at, *end, *end + closing.size()});
      at = *end + closing.size();
      outline.remove_prefix(mark.size() + closing.size());
    }
    return outline.empty() && at == text_.size() ? std::optional{spans} : std::nullopt;
  }

  /// For a template that rewrites contents or moves them, as Qwen3's does with reasoning.
  std::vector<AnswerSpan> one_by_one() const {
    std::vector<AnswerSpan> spans;
    for (size_t i = 0; i < messages_.size(); ++i) {
      if (!is_answer(messages_[i])) continue;
      if (const std::optional<AnswerSpan> span = by_difference(i)) spans.push_back(*span);
    }
    return spans;
  }

 private:
  /// Up to the next mark.
  static std::string_view own_text_of(std::string_view outline) {
    return outline.substr(0, outline.find(kMarkStart));
  }

  std::optional<size_t> end_of(std::string_view content, size_t at,
                               std::string_view closing) const {
    const std::string_view rest = text_.substr(at);
    for (const std::string_view form : {content, trimmed(content)}) {
      if (rest.starts_with(form) && rest.substr(form.size()).starts_with(closing)) {
        return at + form.size();
      }
    }
    return std::nullopt;
  }

  /// What changes in the text when only this content is replaced.
  std::optional<AnswerSpan> by_difference(size_t index) const {
    std::string mark = mark_of(index);
    while (text_.find(mark) != kNowhere) mark += mark;
    std::vector<Message> marked{messages_.begin(), messages_.end()};
    marked[index].content = mark;
    const std::string other = layout_.render(marked, false);
    const size_t at = other.find(mark);
    if (at == kNowhere) return std::nullopt;
    require(other.find(mark, at + mark.size()) == kNowhere, "the chat template",
            "it writes message ", index + 1,
            " twice, so its answer has no one place; data.train_on=all counts every token");

    const std::string_view before = std::string_view{other}.substr(0, at);
    const std::string_view after = std::string_view{other}.substr(at + mark.size());
    const size_t begin = character_start(common_start(text_, before));
    const size_t end = character_start(text_.size() - common_end(text_.substr(begin), after));
    const size_t closing = common_start(text_.substr(end), closing_of(index));
    const std::string_view content = trimmed(messages_[index].content);
    // A content may start with what the template would write for it anyway, such as <think>.
    const size_t own_begin = begin < before.size() ? start_of_overlap(content, begin)
                                                   : start_of(content, end).value_or(begin);
    return AnswerSpan{std::min(begin, own_begin), end, character_start(end + closing)};
  }

  /// If, but for white space, `content` ends at `end`.
  std::optional<size_t> start_of(std::string_view content, size_t end) const {
    const std::string_view so_far =
        text_.substr(0, text_.substr(0, end).find_last_not_of(kSpaces) + 1);
    if (content.empty() || !so_far.ends_with(content)) return std::nullopt;
    return so_far.size() - content.size();
  }

  /// Of the longest opening of `content` that ends at `end`.
  size_t start_of_overlap(std::string_view content, size_t end) const {
    constexpr size_t kLongestOpening = 64;
    for (size_t size = std::min(content.size(), kLongestOpening); size > 0; --size) {
      if (const std::optional<size_t> start = start_of(content.substr(0, size), end)) return *start;
    }
    return end;
  }

  std::string_view closing_of(size_t index) const {
    const std::string mark = mark_of(index);
    const size_t at = outline_.find(mark);
    return at == kNowhere ? "" : own_text_of(std::string_view{outline_}.substr(at + mark.size()));
  }

  size_t character_start(size_t offset) const {
    while (offset > 0 && offset < text_.size() && (text_[offset] & 0xC0) == 0x80) --offset;
    return offset;
  }

  const ChatTemplate& layout_;
  std::span<const Message> messages_;
  std::string_view text_;
  std::string outline_;  // the text with a mark for each content
};

}  // namespace

std::vector<AnswerSpan> answer_spans(const ChatTemplate& layout, std::span<const Message> messages,
                                     const std::string& text) {
  const AnswerFinder finder{layout, messages, text};
  const std::optional<std::vector<AnswerSpan>> spans = finder.by_outline();
  return spans ? *spans : finder.one_by_one();
}

}  // namespace hs
