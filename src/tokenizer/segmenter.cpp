#include "src/tokenizer/stages.h"

#include <algorithm>
#include <utility>

#include "src/base/utf8.h"
#include "src/tokenizer/rules.h"

namespace hs {
namespace {

using Ids = std::vector<int32_t>;

class Trie {
 public:
  void add(std::string_view token, int32_t id) {
    size_t node = 0;
    for (const char byte : token) {
      node = children_.try_emplace(edge(node, byte), ids_.size()).first->second;
      if (node == ids_.size()) ids_.push_back(kNoToken);
    }
    ids_[node] = id;
  }

  /// Calls `visit(size, id)` for each token that `text` starts with, the shortest first.
  template <class Visit>
  void for_each_prefix(std::string_view text, const Visit& visit) const {
    size_t node = 0;
    for (size_t i = 0; i < text.size(); ++i) {
      const auto child = children_.find(edge(node, text[i]));
      if (child == children_.end()) return;
      node = child->second;
      if (ids_[node] != kNoToken) visit(i + 1, ids_[node]);
    }
  }

 private:
  static size_t edge(size_t node, char byte) { return node << 8 | static_cast<uint8_t>(byte); }

  std::unordered_map<size_t, size_t> children_;  // by edge
  Ids ids_{kNoToken};                            // by node
};

/// Appends the longest token that fits, again and again. False if it meets a gap.
bool append_pieces(std::string_view word, const Trie& starts, const Trie& continuations, Ids& out) {
  for (const Trie* tokens = &starts; !word.empty(); tokens = &continuations) {
    size_t longest = 0;
    int32_t piece = 0;
    tokens->for_each_prefix(word, [&](size_t size, int32_t id) {
      longest = size;
      piece = id;
    });
    if (longest == 0) return false;
    out.push_back(piece);
    word.remove_prefix(longest);
  }
  return true;
}

class Unigram {
 public:
  Unigram(const TokenIds& ids, std::vector<double> scores, int32_t unk)
      : scores_(std::move(scores)), unk_(unk), unk_score_(std::ranges::min(scores_) - kUnkPenalty) {
    for (const auto& [token, id] : ids) tokens_.add(token, id);
  }

  void operator()(std::string_view word, Ids& out) const {
    const std::vector<Path> best = best_paths(word);
    const auto first = std::ssize(out);
    for (size_t end = word.size(); end > 0; end -= best[end].last_size) {
      const int32_t id = best[end].last_id;
      if (id != unk_ || std::ssize(out) == first || out.back() != unk_) out.push_back(id);
    }
    std::reverse(out.begin() + first, out.end());
  }

 private:
  static constexpr double kUnkPenalty = 10;  // SentencePiece's

  struct Path {
    double score = 0;
    int32_t last_id = 0;
    uint32_t last_size = 0;  // 0 until a path is found
  };

  /// Viterbi's algorithm, for each prefix of the word. Of equal paths, the one found first stays.
  std::vector<Path> best_paths(std::string_view word) const {
    std::vector<Path> best(word.size() + 1);
    for_each_character(word, [&](char32_t /*code*/, size_t begin) {
      const auto extend = [&](size_t size, int32_t id, double score) {
        const Path path{best[begin].score + score, id, static_cast<uint32_t>(size)};
        Path& rival = best[begin + size];
        if (rival.last_size == 0 || path.score > rival.score) rival = path;
      };
      const size_t character = first_unit(word.substr(begin)).size;
      bool is_known = false;
      tokens_.for_each_prefix(word.substr(begin), [&](size_t size, int32_t id) {
        extend(size, id, scores_[id]);
        is_known |= size == character;
      });
      if (!is_known) extend(character, unk_, unk_score_);
    });
    return best;
  }

  Trie tokens_;
  std::vector<double> scores_;  // by id
  int32_t unk_;
  double unk_score_;
};

}  // namespace

Segmenter word_piece(const JsonInput& model, const TokenIds& ids, int32_t unk) {
  const int64_t most_characters = model["max_input_chars_per_word"].integer();
  const std::string& mark = model["continuing_subword_prefix"].text();
  Trie starts;
  Trie continuations;  // without their mark
  for (const auto& [token, id] : ids) {
    starts.add(token, id);
    if (token.starts_with(mark)) continuations.add(token.substr(mark.size()), id);
  }
  return [=, starts = std::move(starts), continuations = std::move(continuations)](
             std::string_view word, Ids& out) {
    const size_t first = out.size();
    const bool is_short = count_characters(word) <= most_characters;
    if (is_short && append_pieces(word, starts, continuations, out)) return;
    out.resize(first);
    out.push_back(unk);
  };
}

Segmenter unigram(const TokenIds& ids, std::vector<double> scores, int32_t unk) {
  return Unigram{ids, std::move(scores), unk};
}

}  // namespace hs
