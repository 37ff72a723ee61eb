// The stages of a tokenizer.json, in the order that a text goes through them.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "halfstep/tokenizer.h"
#include "src/tokenizer/pattern.h"

namespace hs {

class JsonInput;

struct Normalized {
  /// Nothing if the text stays as it is.
  std::optional<std::string> text;
  /// Whether its first character comes from the original's first. Metaspace may ask.
  bool keeps_start = true;
};

using NormalizerStep = std::function<Normalized(std::string_view text, size_t most_bytes)>;

/// Throws PatternError if replacements have made `result` longer than `most_bytes`.
void check_growth(const std::string& result, size_t most_bytes);

/// SentencePiece's precompiled normalization, mostly NFKC, as the tokenizers package applies it,
/// which is not quite as SentencePiece does.
NormalizerStep character_map(const JsonInput& base64);

/// The "normalizer" of a tokenizer.json.
class Normalizer {
 public:
  Normalizer() = default;
  explicit Normalizer(const JsonInput& stage);

  bool empty() const { return steps_.empty(); }

  /// `text` must be valid UTF-8.
  Normalized apply(std::string_view text) const;

 private:
  std::vector<NormalizerStep> steps_;
};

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
  void read_split(const JsonInput& step);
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

using TokenIds = std::unordered_map<std::string, int32_t>;  // by spelling

/// A model without merges. It appends the ids of a word, which is valid UTF-8 and not empty.
using Segmenter = std::function<void(std::string_view word, std::vector<int32_t>& out)>;

/// BERT's: the longest token that fits, from left to right. A word with a gap is `unk` as a whole.
Segmenter word_piece(const JsonInput& model, const TokenIds& ids, int32_t unk);

/// SentencePiece's: the tokens with the highest sum of scores. A run of unknown characters is one
/// `unk`.
Segmenter unigram(const TokenIds& ids, std::vector<double> scores, int32_t unk);

/// The "post_processor" of a tokenizer.json: a template for one text, and one for a pair.
class PostProcessor {
 public:
  using Ids = std::span<const int32_t>;

  PostProcessor() = default;
  PostProcessor(const JsonInput& stage, int64_t vocab_size);

  /// The tokens before a single text, and those after it.
  const std::vector<int32_t>& prefix() const { return prefix_; }
  const std::vector<int32_t>& suffix() const { return suffix_; }

  /// `max_length` counts the template's tokens too.
  EncodedInput apply(Ids text, std::optional<Ids> pair, std::optional<int64_t> max_length,
                     bool cuts_start) const;

 private:
  static constexpr int32_t kText = -1;
  static constexpr int32_t kPair = -2;

  struct Part {
    int32_t id;  // a token's, or kText or kPair
    int32_t type = 0;
  };
  using Template = std::vector<Part>;

  static Template read_template(const JsonInput& step, const char* key, int64_t vocab_size);
  void read_step(const JsonInput& step, int64_t vocab_size);

  Template single_{{kText}};
  Template pair_{{kText}, {kPair, 1}};
  std::vector<int32_t> prefix_;
  std::vector<int32_t> suffix_;
};

/// The printable character that a byte-level vocabulary spells a byte with.
constexpr char32_t spelling_of(int byte) {
  if (byte <= ' ') return 0x100 + byte;
  if (byte >= 0x7F && byte <= 0xA0) return 0x121 + (byte - 0x7F);
  return byte == 0xAD ? 0x143 : byte;
}

std::string spelling_of_bytes(std::string_view bytes);

/// The token, such as <0x0A>, that byte fallback spells a byte with.
std::string fallback_spelling_of(int byte);

/// The bytes that a byte-level token stands for, or the token itself if it is not spelled in bytes.
std::string bytes_spelled(const std::string& token);

/// Takes out the spaces that BERT's cutting leaves before punctuation and English contractions.
std::string cleaned_up(std::string text);

/// The "decoder" of a tokenizer.json whose tokens are characters.
class TokenDecoder {
 public:
  TokenDecoder() = default;
  explicit TokenDecoder(const JsonInput& stage);

  /// The bytes that a token stands for.
  std::string decode(std::string token, bool is_first) const;
  /// Takes from the start of a decoded text what the encoder put there.
  void strip_start(std::string& text) const;

 private:
  void read_step(const JsonInput& step);

  std::vector<std::function<std::string(const std::string& token, bool is_first)>> steps_;
  bool fused_ = false;
  std::string stripped_;
  int64_t most_stripped_ = 0;
};

}  // namespace hs
