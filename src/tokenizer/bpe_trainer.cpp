#include "src/tokenizer/bpe_trainer.h"

#include <algorithm>
#include <queue>
#include <tuple>
#include <unordered_map>
#include <utility>

#include "src/base/require.h"
#include "src/base/utf8.h"

namespace hs {
namespace {

constexpr int64_t kByteTokens = 256;
constexpr int64_t kFewestTokens = kByteTokens + 1;
constexpr int64_t kMostTokens = 1 << 20;
/// Longer words are learned from in parts, so that a text with no spaces makes no endless tokens.
constexpr size_t kLongestToken = 256;

/// How often each text was seen.
using Counts = TextTable<int64_t>;

void add_count(Counts& counts, std::string_view text, int64_t count) {
  if (const auto seen = counts.find(text)) {
    seen->front() += count;
  } else {
    counts.add(text, {&count, 1});
  }
}

Counts count_phrases(const ReadTexts& read) {
  const Pattern end_of_text = Pattern::literal(std::string{kEndOfTextName});
  Counts phrases;
  read([&](std::string_view text) {
    for_each_character(text, [](char32_t, size_t) {});  // patterns need valid UTF-8
    end_of_text.split(text, [&](std::string_view rest, bool is_end) {
      while (!is_end && !rest.empty()) {
        const size_t size = first_phrase_size(rest);
        add_count(phrases, rest.substr(0, size), 1);
        rest.remove_prefix(size);
      }
    });
  });
  return phrases;
}

/// Matching is the slow part, and it is done once for each distinct phrase.
Counts count_words(const Counts& phrases) {
  const Pattern pattern = gpt2_words();
  Counts words;
  phrases.for_each([&](std::string_view phrase, int64_t count) {
    pattern.split(phrase, [&](std::string_view word, bool /*matched*/) {
      for (size_t at = 0; at < word.size(); at += kLongestToken) {
        add_count(words, word.substr(at, kLongestToken), count);
      }
    });
  });
  return words;
}

using Pair = std::pair<int32_t, int32_t>;

/// The distinct words as linked lists of tokens, and where each pair of neighbours is. A merge
/// takes time only for the places that it changes.
class Corpus {
 public:
  explicit Corpus(const Counts& words) {
    size_t bytes = 0;
    words.for_each([&](std::string_view word, int64_t /*count*/) { bytes += word.size(); });
    require(bytes <= INT32_MAX, "BPE",
            "the text's distinct words are over 2 GiB, the limit; learn from a part of it");
    symbols_.reserve(bytes);
    words.for_each([this](std::string_view word, int64_t count) { add_word(word, count); });
    queue_new_pairs();
  }

  /// Nothing once every word is one token.
  std::optional<Pair> most_frequent() {
    while (!queue_.empty()) {
      const Candidate top = queue_.top();
      queue_.pop();
      // Once a pair is queued its count can only fall, so the top is right if it is up to date.
      const int64_t count = pairs_.at(top.pair).count;
      if (count == top.count) return top.pair;
      if (count > 0) {
        queue_.push({count, top.pair});
      } else {
        pairs_.erase(top.pair);
      }
    }
    return std::nullopt;
  }

  void merge(const Pair& pair, int32_t merged) {
    std::vector<int32_t> places = std::move(pairs_.at(pair).places);
    std::ranges::sort(places);  // "aaa" is merged from the left, as the encoder does
    for (const int32_t left : places) {
      if (symbols_[left].next != kNone && pair_at(left) == pair) merge_at(left, merged);
    }
    queue_new_pairs();
  }

 private:
  static constexpr int32_t kNone = -1;

  struct Symbol {
    int32_t id;
    int32_t previous;
    int32_t next;
    int32_t word;
  };
  struct Occurrences {
    int64_t count = 0;
    std::vector<int32_t> places;  // of the left symbol; a later merge may have changed some
  };
  struct Candidate {
    int64_t count;
    Pair pair;

    bool operator<(const Candidate& other) const {
      return std::tie(count, other.pair) < std::tie(other.count, pair);
    }
  };
  struct PairHash {
    size_t operator()(const Pair& pair) const noexcept {
      return static_cast<size_t>(pair.first) << 32 | static_cast<size_t>(pair.second);
    }
  };

  void add_word(std::string_view word, int64_t count) {
    const auto index = static_cast<int32_t>(word_counts_.size());
    word_counts_.push_back(count);
    int32_t previous = kNone;
    for (const char byte : word) {
      const auto place = static_cast<int32_t>(symbols_.size());
      symbols_.push_back({static_cast<uint8_t>(byte), kNone, kNone, index});
      link(std::exchange(previous, place), place);
    }
  }

  Pair pair_at(int32_t left) const { return {symbols_[left].id, symbols_[symbols_[left].next].id}; }

  void link(int32_t left, int32_t right) {
    if (left == kNone || right == kNone) return;
    symbols_[left].next = right;
    symbols_[right].previous = left;
    const auto [entry, is_new] = pairs_.try_emplace(pair_at(left));
    if (is_new) new_pairs_.push_back(entry->first);
    entry->second.count += word_counts_[symbols_[left].word];
    entry->second.places.push_back(left);
  }

  /// Parts a symbol from the next, and returns that one.
  int32_t unlink(int32_t left) {
    if (left == kNone || symbols_[left].next == kNone) return kNone;
    pairs_.at(pair_at(left)).count -= word_counts_[symbols_[left].word];
    return std::exchange(symbols_[left].next, kNone);
  }

  void merge_at(int32_t left, int32_t merged) {
    const int32_t before = symbols_[left].previous;
    unlink(before);
    const int32_t after = unlink(unlink(left));
    symbols_[left].id = merged;
    link(before, left);
    link(left, after);
  }

  void queue_new_pairs() {
    for (const Pair& pair : std::exchange(new_pairs_, {})) {
      if (const int64_t count = pairs_.at(pair).count; count > 0) queue_.push({count, pair});
    }
  }

  std::vector<Symbol> symbols_;
  std::vector<int64_t> word_counts_;
  std::unordered_map<Pair, Occurrences, PairHash> pairs_;
  std::vector<Pair> new_pairs_;
  std::priority_queue<Candidate> queue_;
};

}  // namespace

std::vector<MergedBytes> learn_merges(int64_t vocab_size, const ReadTexts& read) {
  require(vocab_size >= kFewestTokens, "BPE", "a vocabulary of ", vocab_size,
          " is too small; the 256 bytes and the end token need ", kFewestTokens);
  require(vocab_size <= kMostTokens, "BPE", "a vocabulary of ", vocab_size,
          " is over the limit of ", kMostTokens);
  Corpus corpus{count_words(count_phrases(read))};
  std::vector<std::string> tokens(kByteTokens);
  for (int byte = 0; byte < kByteTokens; ++byte) tokens[byte] = static_cast<char>(byte);
  std::vector<MergedBytes> merges;
  for (int64_t size = kFewestTokens; size < vocab_size; ++size) {
    const std::optional<Pair> pair = corpus.most_frequent();
    if (!pair) {
      refuse("BPE", "the text is too short for ", vocab_size, " tokens, since ", size,
             " make each of its words one token; ask for at most ", size, ", or give more text");
    }
    corpus.merge(*pair, static_cast<int32_t>(tokens.size()));
    const auto& [left, right] = merges.emplace_back(tokens[pair->first], tokens[pair->second]);
    tokens.push_back(left + right);
  }
  return merges;
}

}  // namespace hs
