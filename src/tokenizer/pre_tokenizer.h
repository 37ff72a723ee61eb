#pragma once

#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "src/tokenizer/pattern.h"

namespace hs {

class JsonInput;

struct TextPiece {
  std::string_view text;
  bool is_first = false;  // whether the whole text starts with it

  /// `part` lies within `text`.
  TextPiece narrowed_to(std::string_view part) const {
    return {part, is_first && part.data() == text.data()};
  }
};

/// The "pre_tokenizer" of a tokenizer.json, which cuts a text into words.
class PreTokenizer {
 public:
  using TakePiece = std::function<void(const TextPiece&)>;

  PreTokenizer() = default;
  explicit PreTokenizer(const JsonInput& stage);

  bool cuts_nothing() const { return steps_.empty() && !usual_words_; }
  /// Whether words are made of bytes, and not of characters.
  bool byte_level() const { return byte_level_; }

  /// Applies every step but `usual_words`. No piece is empty.
  void split(const TextPiece& piece, const TakePiece& take) const { split_from(0, piece, take); }

  /// The last step, if it is the pattern of GPT-2, Llama 3 or Qwen. It finds the same words in the
  /// phrases of a piece, one by one, as in the whole. So a known phrase needs no matching at all.
  const std::optional<Pattern>& usual_words() const { return usual_words_; }

 private:
  using Step = std::function<void(const TextPiece&, const TakePiece&)>;

  void read_step(const JsonInput& step);
  void add(Step step);
  void add_usual(const Pattern& words);
  void split_from(size_t step, const TextPiece& piece, const TakePiece& take) const;

  std::vector<Step> steps_;
  std::optional<Pattern> usual_words_;
  bool byte_level_ = false;
};

/// The pattern that ByteLevel cuts by.
Pattern gpt2_words();

/// The size of the phrase that `text` starts with, for `PreTokenizer::usual_words`.
size_t first_phrase_size(std::string_view text);

}  // namespace hs
