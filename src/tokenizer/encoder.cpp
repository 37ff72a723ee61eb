#include "src/tokenizer/encoder.h"

#include <algorithm>
#include <utility>

#include "src/base/require.h"
#include "src/base/scoped_value.h"
#include "src/base/utf8.h"
#include "src/tokenizer/rules.h"

namespace hs {
namespace {

using Ids = std::vector<int32_t>;

/// Up to the next run of space marks.
size_t first_part_size(std::string_view word) {
  size_t marks = 0;
  while (word.substr(marks).starts_with(kSpaceMark)) marks += kSpaceMark.size();
  return std::min(word.find(kSpaceMark, marks), word.size());
}

/// Added tokens are cut out, the rest is normalized and cut into words, and then into tokens.
class Encoder {
 public:
  /// Ids gather in `out`. If there is a `take`, it gets them whenever there are many.
  Encoder(const TokenizerRules& rules, Ids& out, TakeIds take, std::string_view shield = {})
      : rules_(rules),
        shield_(shield),
        model_(rules.model),
        out_(out),
        take_(std::move(take)),
        merger_(model_.merges, out),
        cache_(rules.cache->borrow()) {}
  ~Encoder() { rules_.cache->give_back(std::move(cache_)); }

  /// `before_section` is called as AddedTokenFinder would call it.
  void encode(const TextPiece& whole, const AddedTokenFinder::TakePiece& before_section = nullptr) {
    if (rules_.kind == Tokenizer::Kind::bpe) {
      for_each_character(whole.text, [](char32_t, size_t) {});  // once here, and not at every step
    }
    rules_.raw_tokens.split(whole.text, [&](std::string_view section, const AddedToken* token) {
      if (before_section) before_section(section, token);
      token ? emit(token->id) : encode_section(whole.narrowed_to(section));
    });
  }

 private:
  static constexpr size_t kRun = 1 << 16;
  static constexpr size_t kLongestCached = 96;
  static constexpr size_t kMostCachedWords = 1 << 18;
  static constexpr size_t kMostCachedBytes = 16 << 20;

  void encode_section(const TextPiece& section) {
    if (rules_.kind == Tokenizer::Kind::bpe) return normalize_and_encode(section);
    without_shield(section, [this](const TextPiece& bare) {
      if (rules_.kind == Tokenizer::Kind::bytes) {
        for (const char byte : bare.text) emit(static_cast<uint8_t>(byte));
      } else {
        for_each_character(bare.text,
                           [&](char32_t code, size_t offset) { emit(character(code, offset)); });
      }
    });
  }

  template <class Take>
  void without_shield(const TextPiece& piece, const Take& take) const {
    if (shield_.empty()) return take(piece);
    take(TextPiece{replace_all(piece.text, shield_, ""), piece.is_first});
  }

  void hand_over_if_many() {
    if (out_.size() < kRun || !take_ || caching_) return;
    take_(out_);
    out_.clear();
  }

  void emit(int32_t id) {
    out_.push_back(id);
    hand_over_if_many();
  }

  int32_t character(char32_t code, size_t offset) const {
    const auto found = model_.character_ids.find(code);
    if (found != model_.character_ids.end()) return found->second;
    throw input_error("the tokenizer has no character \"", to_utf8(code), "\", which is at byte ",
                      offset);
  }

  void normalize_and_encode(const TextPiece& section) {
    const auto [changed, keeps_start] = rules_.normalizer.apply(section.text);
    const TextPiece normal{changed ? *changed : section.text, section.is_first && keeps_start};
    rules_.normalized_tokens.split(
        normal.text, [&](std::string_view part, const AddedToken* token) {
          if (token) return emit(token->id);
          without_shield(normal.narrowed_to(part), [this](const TextPiece& bare) {
            rules_.pre_tokenizer.split(
                bare, [this](const TextPiece& piece) { encode_piece(piece.text); });
          });
        });
  }

  void encode_piece(std::string_view piece) {
    const std::optional<Pattern>& words = rules_.pre_tokenizer.usual_words();
    while (!piece.empty()) {
      const size_t size =
          words ? first_phrase_size(piece)
                : (model_.parts_at_space_marks ? first_part_size(piece) : piece.size());
      const std::string_view part = piece.substr(0, size);
      cached(part, [&] { words ? encode_phrase(*words, part) : encode_word(part); });
      piece.remove_prefix(size);
    }
  }

  /// A usual pattern's word is also a phrase of that one word, so the two share the cache.
  void encode_phrase(const Pattern& words, std::string_view phrase) {
    words.split(phrase, [&](std::string_view word, bool /*matched*/) {
      word.size() == phrase.size() ? encode_word(word) : cached(word, [&] { encode_word(word); });
    });
  }

  template <class Encode>
  void cached(std::string_view text, const Encode& encode_anew) {
    if (text.size() > kLongestCached) {
      encode_anew();
    } else if (const auto known = cache_->find(text)) {
      for (const int32_t id : *known) out_.push_back(id);
    } else {
      const ScopedValue hold_ids{caching_, true};
      const size_t first = out_.size();
      encode_anew();
      if (cache_->size() == kMostCachedWords || cache_->stored_bytes() > kMostCachedBytes) {
        cache_->clear();
      }
      cache_->add(text, std::span{out_}.subspan(first));
    }
    hand_over_if_many();
  }

  void encode_word(std::string_view word) {
    rules_.segmenter ? rules_.segmenter(word, out_) : merge(word);
  }

  void merge(std::string_view word) {
    if (model_.ignore_merges && word.size() <= model_.longest_spelling) {
      const auto found = rules_.ids.find(spelled(word));
      if (found != rules_.ids.end()) return emit(found->second);
    }
    if (rules_.pre_tokenizer.byte_level()) {
      for (const char byte : word) add_symbol(byte_id(byte));
    } else {
      for_each_character(word, [this](char32_t code, size_t /*offset*/) { add_character(code); });
    }
    add_waiting_unk();
    merger_.end_word();
  }

  std::string spelled(std::string_view word) const {
    return rules_.pre_tokenizer.byte_level() ? spelling_of_bytes(word) : std::string{word};
  }

  int32_t byte_id(char byte) const { return model_.byte_ids[static_cast<uint8_t>(byte)]; }

  void add_character(char32_t code) {
    const auto found = model_.character_ids.find(code);
    if (found != model_.character_ids.end()) return add_symbol(found->second);
    const std::string bytes = to_utf8(code);
    if (std::ranges::any_of(bytes, [this](char byte) { return byte_id(byte) == kNoToken; })) {
      return add_symbol(kNoToken);
    }
    // An unknown token keeps waiting, and so comes after these, as in the tokenizers package.
    for (const char byte : bytes) merger_.add(byte_id(byte));
    hand_over_if_many();
  }

  /// One that the vocabulary lacks becomes the unknown token, or is left out if there is none.
  void add_symbol(int32_t id) {
    if (id != kNoToken || !model_.fuse_unk) add_waiting_unk();
    if (id != kNoToken) merger_.add(id);
    unk_waits_ = id == kNoToken && model_.unk != kNoToken;
    hand_over_if_many();
  }

  void add_waiting_unk() {
    if (std::exchange(unk_waits_, false)) merger_.add(model_.unk);
  }

  const TokenizerRules& rules_;
  std::string_view shield_;
  const BpeModel& model_;
  Ids& out_;
  TakeIds take_;
  Merger merger_;
  std::unique_ptr<WordCache> cache_;
  bool caching_ = false;  // the last ids must stay in `out_` until they are in the cache
  bool unk_waits_ = false;
};

}  // namespace

void encode_in_runs(const TokenizerRules& rules, std::string_view text, const TakeIds& take) {
  Ids ids;
  Encoder{rules, ids, take}.encode({text, true});
  take(ids);
}

Ids encode_continuation(const TokenizerRules& rules, ShieldedText text) {
  const auto ids_of = [&](std::string_view some) {
    return EncodedText{rules, {some, text.shield}}.ids();
  };
  if (rules.kind != Tokenizer::Kind::bpe) return ids_of(text.text);
  const Ids letter = ids_of("a");
  if (letter.empty() || !rules.texts[letter.front()].starts_with(' ')) return ids_of(text.text);
  // What stands before the text takes that space, and must not merge with it.
  for (const std::string anchor : {"\n", ".", "a"}) {
    const Ids before = ids_of(anchor);
    const Ids both = ids_of(anchor + std::string{text.text});
    const auto [in_before, rest] = std::ranges::mismatch(before, both);
    if (in_before == before.end()) return {rest, both.end()};
  }
  return ids_of(text.text);
}

EncodedText::EncodedText(const TokenizerRules& rules, ShieldedText text)
    : rules_(rules), text_(text) {
  Encoder{rules, ids_, nullptr, text.shield}.encode(
      {text.text, true}, [&](std::string_view section, const AddedToken* /*token*/) {
        sections_.push_back({static_cast<size_t>(section.data() - text.text.data()), ids_.size()});
      });
}

EncodedText::Boundary EncodedText::boundary_at(size_t offset) const {
  if (offset >= text_.text.size()) return {ids_.size(), true};
  const auto [start, first_token] =
      *std::prev(std::ranges::upper_bound(sections_, offset, {}, &Section::offset));
  Ids alone;
  Encoder{rules_, alone, nullptr, text_.shield}.encode(
      {text_.text.substr(start, offset - start), start == 0});
  const auto differing = std::ranges::mismatch(alone, std::span{ids_}.subspan(first_token)).in1;
  return {first_token + (differing - alone.begin()), differing == alone.end()};
}

}  // namespace hs
