#pragma once

#include <array>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "halfstep/tokenizer.h"
#include "src/tokenizer/added_tokens.h"
#include "src/tokenizer/merges.h"
#include "src/tokenizer/stages.h"
#include "src/tokenizer/text_table.h"
#include "src/tokenizer/tokenizer_files.h"
#include "src/tokenizer/turn_end.h"

namespace hs {

inline constexpr int32_t kNoToken = -1;

/// The "model" of a tokenizer.json, if it is a BPE.
struct BpeModel {
  Merges merges;
  /// A word that is a token is not put together from its symbols.
  bool ignore_merges = false;
  size_t longest_spelling = 0;

  /// The symbols of a byte-level model, or those of byte fallback.
  std::array<int32_t, 256> byte_ids{};
  std::unordered_map<char32_t, int32_t> character_ids;
  int32_t unk = kNoToken;
  bool fuse_unk = false;
  /// Whether no token spans the start of a run of `kSpaceMark`, so that a text which is one word
  /// can be merged in parts.
  bool parts_at_space_marks = false;
};

/// SentencePiece's spelling of a space.
inline constexpr std::string_view kSpaceMark = "\u2581";

/// The ids of short words that were encoded before, as most words of a text were.
using WordCache = TextTable<int32_t>;

/// Keeps caches from one text to the next, one for each thread that has encoded at the same time.
class SpareWordCache {
 public:
  std::unique_ptr<WordCache> borrow() {
    const std::scoped_lock lock{mutex_};
    if (idle_.empty()) return std::make_unique<WordCache>();
    std::unique_ptr<WordCache> cache = std::move(idle_.back());
    idle_.pop_back();
    return cache;
  }

  void give_back(std::unique_ptr<WordCache> cache) {
    const std::scoped_lock lock{mutex_};
    idle_.push_back(std::move(cache));
  }

 private:
  std::mutex mutex_;
  std::vector<std::unique_ptr<WordCache>> idle_;
};

/// What a tokenizer.json and the files beside it say.
struct TokenizerRules {
  std::string json;
  TokenizerFiles files;
  Tokenizer::Kind kind = Tokenizer::Kind::bpe;

  // By id.
  std::vector<std::string> spellings;
  std::vector<std::string> texts;  // the bytes that each stands for inside a text

  TokenIds ids;                             // of the model's own tokens
  std::map<std::string, AddedToken> added;  // by content

  // In the order that they are applied.
  AddedTokenFinder raw_tokens;
  Normalizer normalizer;
  AddedTokenFinder normalized_tokens;
  PreTokenizer pre_tokenizer;
  BpeModel model;
  Segmenter segmenter;  // in place of `model`, for WordPiece and Unigram
  PostProcessor post_processor;
  TokenDecoder decoder;

  SpecialTokens special;
  std::vector<int32_t> end_tokens;
  ConfigTokenIds config_ids;
  std::optional<std::string> chat_template;
  TurnEnd turn_end;
  bool truncates_start = false;
  bool cleans_up_spaces = false;

  std::unique_ptr<SpareWordCache> cache = std::make_unique<SpareWordCache>();

  /// The text that an added token is looked for as, and decoded from.
  std::string found_as(const AddedToken& token) const {
    return token.normalized ? normalizer.apply(token.content).text.value_or(token.content)
                            : token.content;
  }

  void spell(int32_t id, const std::string& spelling) {
    if (id >= std::ssize(spellings)) spellings.resize(id + 1);
    spellings[id] = spelling;
  }

  void add(const AddedToken& token) {
    spell(token.id, token.content);
    added[token.content] = token;
  }
};

Tokenizer tokenizer_with(TokenizerRules rules);

/// `name` is the file's, for errors.
TokenizerRules parse_tokenizer(std::string json, const std::string& name,
                               TokenizerFiles files = {});

/// Two tokens that a merge joins, as the bytes that they stand for.
using MergedBytes = std::pair<std::string, std::string>;

inline constexpr std::string_view kEndOfTextName = "<|endoftext|>";

std::string byte_tokenizer_json();

}  // namespace hs
