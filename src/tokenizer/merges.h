#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace hs {

/// The rules of byte-pair encoding.
class Merges {
 public:
  static constexpr uint32_t kNoRank = UINT32_MAX;

  struct Rule {
    int32_t left = 0;
    int32_t right = 0;
    int32_t merged = 0;
    uint32_t rank = kNoRank;
  };

  Merges() : Merges(0) {}
  /// With room for this many rules.
  explicit Merges(size_t count);

  /// A rule added earlier is applied earlier.
  void add(int32_t left, int32_t right, int32_t merged);
  bool empty() const { return added_ == 0; }
  /// Its rank is kNoRank if there is none.
  const Rule& find(int32_t left, int32_t right) const { return table_[slot_of(left, right)]; }

 private:
  size_t slot_of(int32_t left, int32_t right) const;

  std::vector<Rule> table_;  // open addressing, at most half full
  uint32_t added_ = 0;
};

/// Merges the symbols of one word after another: the pair of the lowest rank first, and the
/// leftmost among equals. Its memory does not grow with the word, which may be a whole file.
class Merger {
 public:
  /// The tokens are appended to `out`.
  Merger(const Merges& merges, std::vector<int32_t>& out) : merges_(merges), out_(out) {}

  void add(int32_t symbol) {
    symbols_.push_back(symbol);
    if (symbols_.size() >= next_block_end_) merge_block();
  }
  void end_word();

 private:
  static constexpr size_t kBlock = 256;

  struct Token {
    int32_t id;
    int32_t symbols;

    bool operator==(const Token&) const = default;
  };
  /// A token while it grows. It lies at the place of its first symbol.
  struct Node {
    Token token;
    int32_t previous;
    uint32_t rank;  // of the pair that it starts
    int32_t merged;
  };

  void merge_block();
  void extend_tokens();
  void write_tokens(size_t count);
  void merge(std::span<const int32_t> symbols);
  void consider_pair(int32_t left);

  const Merges& merges_;
  std::vector<int32_t>& out_;

  std::vector<int32_t> symbols_;
  std::vector<Token> tokens_;  // of the first `covered_` symbols, were the word to end there
  size_t covered_ = 0;
  size_t next_block_end_ = kBlock;
  bool start_is_written_ = false;

  std::vector<Node> nodes_;
  std::vector<uint64_t> queue_;  // a heap of rank and place
};

}  // namespace hs
