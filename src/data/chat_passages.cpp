#include "src/data/chat_passages.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "halfstep/error.h"

namespace hs {
namespace {

/// Up to so many, it costs less to render every prompt than to predict any.
constexpr size_t kFewAnswers = 8;

bool continues(const ChatTurn& turn, std::string_view text) {
  return std::string_view{turn.text}.substr(0, turn.answer_start).starts_with(text);
}

/// The passage already has the turn's first `known` bytes.
void append(Passage& passage, const ChatTurn& turn, size_t known, size_t index) {
  const auto placed = [&](Span span) {
    const auto offset = [&](size_t in_turn) {
      return passage.text.size() + std::clamp(in_turn, known, turn.text.size()) - known;
    };
    return Span{offset(span.begin), offset(span.end)};
  };
  Passage::Answer answer{index, placed({turn.answer_start, turn.text.size()}), {}};
  for (const Span span : turn.counted) answer.counted.push_back(placed(span));
  passage.answers.push_back(std::move(answer));
  passage.text += turn.text.substr(known);
}

class PassageMaker {
 public:
  PassageMaker(const TokenizerRules& rules, const ChatTemplate& layout,
               std::span<const Message> messages, std::span<const size_t> answers, Notes& notes)
      : rules_(rules),
        layout_(layout),
        messages_(messages),
        answers_(answers),
        notes_(notes),
        predicts_(answers.size() > kFewAnswers) {}

  void run(const std::function<bool(const Passage&)>& take) {
    while (!answers_.empty()) {
      const size_t index = answers_.front();
      answers_ = answers_.subspan(1);
      const std::optional<ChatTurn> turn = turn_unless_unasked(index);
      if (!turn) continue;
      if (!continues(*turn, passage_.text) && !take(std::exchange(passage_, {}))) return;
      append(passage_, *turn, passage_.text.size(), index);
      trailer_ = turn->trailer;
      if (predicts_) skip_ahead();
    }
    add_rest();
    take(passage_);
  }

 private:
  ChatTurn turn_of(std::span<const Message> messages) const {
    return last_turn(rules_, layout_, messages, notes_);
  }

  /// A greeting that opens the chat is only history if the template has no prompt for it.
  std::optional<ChatTurn> turn_unless_unasked(size_t index) const {
    const std::span before = messages_.first(index);
    const bool is_greeting = std::ranges::count(before, "user", &Message::role) == 0;
    if (is_greeting && layout_.try_render(before, true).empty()) return std::nullopt;
    return turn_of(messages_.first(index + 1));
  }

  /// To render each prompt costs the square of the turns. So what each turn adds is taken from a
  /// chat with its middle left out, and one true rendering confirms the lot.
  void skip_ahead() {
    Passage predicted = passage_;
    size_t count = 0;
    try {
      while (count < answers_.size() && predict(predicted, answers_[count])) ++count;
    } catch (const InputError&) {
      predicts_ = false;  // the true chat will show whether the template has cause
    }
    if (count == 0) return;
    const ChatTurn last = turn_of(messages_.first(answers_[count - 1] + 1));
    if (last.text != predicted.text) {
      predicts_ = false;
      return;
    }
    passage_ = std::move(predicted);
    trailer_ = last.trailer;
    answers_ = answers_.subspan(count);
  }

  bool predict(Passage& passage, size_t index) const {
    std::vector<Message> brief{messages_.begin(),
                               std::ranges::find(messages_, "assistant", &Message::role)};
    const size_t previous = passage.answers.back().index;
    brief.push_back(messages_[previous]);
    const ChatTurn before = turn_of(brief);
    brief.insert(brief.end(), &messages_[previous] + 1, &messages_[index] + 1);
    const ChatTurn turn = turn_of(brief);
    if (!continues(turn, before.text)) return false;
    append(passage, turn, before.text.size(), index);
    return true;
  }

  /// What follows the last answer, for `train_on: all`.
  void add_rest() {
    if (!passage_.answers.empty() && passage_.answers.back().index + 1 == messages_.size()) {
      passage_.text += trailer_;
    } else if (std::string whole = layout_.render(messages_, false).text;
               whole.starts_with(passage_.text)) {
      passage_.text = std::move(whole);
    }
  }

  const TokenizerRules& rules_;
  const ChatTemplate& layout_;
  std::span<const Message> messages_;
  std::span<const size_t> answers_;  // that are still to come
  Notes& notes_;
  bool predicts_;
  Passage passage_;
  std::string trailer_;
};

}  // namespace

void for_each_passage(const TokenizerRules& rules, const ChatTemplate& layout,
                      std::span<const Message> messages, std::span<const size_t> answers,
                      Notes& notes, const std::function<bool(const Passage&)>& take) {
  PassageMaker{rules, layout, messages, answers, notes}.run(take);
}

}  // namespace hs
