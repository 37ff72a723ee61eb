#include "src/tokenizer/merges.h"

#include <algorithm>
#include <bit>
#include <functional>

#include "src/base/limits.h"
#include "src/base/require.h"

namespace hs {

Merges::Merges(size_t count) : table_(std::bit_ceil(2 * count + 1)) {}

size_t Merges::slot_of(int32_t left, int32_t right) const {
  const uint64_t pair = uint64_t{static_cast<uint32_t>(left)} << 32 | static_cast<uint32_t>(right);
  const size_t mask = table_.size() - 1;
  size_t slot = (pair * 0x9E3779B97F4A7C15) >> 38 & mask;
  while (table_[slot].rank != kNoRank &&
         (table_[slot].left != left || table_[slot].right != right)) {
    slot = (slot + 1) & mask;
  }
  return slot;
}

void Merges::add(int32_t left, int32_t right, int32_t merged) {
  table_[slot_of(left, right)] = {left, right, merged, added_++};
}

void Merger::end_word() {
  if (covered_ < symbols_.size()) extend_tokens();
  write_tokens(tokens_.size());
  next_block_end_ = kBlock;
  start_is_written_ = false;
}

void Merger::merge_block() {
  extend_tokens();
  const size_t redone = nodes_.size();
  if (tokens_.size() >= 2 * limits::kMergeReach) {
    write_tokens(limits::kMergeReach);
    start_is_written_ = true;
  }
  // Blocks grow with the tokens, so that merging the last of them again stays a part of the work.
  next_block_end_ = covered_ + std::max(kBlock, redone / 2);
}

// Tokens are a word's encoding exactly if each two neighbours are the encoding of their own
// symbols. So the last few tokens are merged again with the new symbols, and if the first of them
// comes out as it was, all before it stand too. If not, more of them are taken.
void Merger::extend_tokens() {
  size_t kept = tokens_.size();
  size_t begin = covered_;
  for (size_t more = 4;; more *= 2) {
    for (size_t i = 0; i < more && kept > 0; ++i) begin -= tokens_[--kept].symbols;
    merge(std::span{symbols_}.subspan(begin));
    if ((kept == 0 && !start_is_written_) || nodes_[0].token == tokens_[kept]) break;
    require(kept > 0, "Tokenizer", "its merges change a word over ", limits::kMergeReach,
            " tokens back, the limit");
  }
  tokens_.resize(kept);
  for (size_t i = 0; i < nodes_.size(); i += nodes_[i].token.symbols) {
    tokens_.push_back(nodes_[i].token);
  }
  covered_ = symbols_.size();
}

void Merger::write_tokens(size_t count) {
  int64_t symbols = 0;
  for (const Token& token : std::span{tokens_}.first(count)) {
    out_.push_back(token.id);
    symbols += token.symbols;
  }
  tokens_.erase(tokens_.begin(), tokens_.begin() + static_cast<int64_t>(count));
  symbols_.erase(symbols_.begin(), symbols_.begin() + symbols);
  covered_ -= symbols;
}

void Merger::merge(std::span<const int32_t> symbols) {
  const auto size = static_cast<int32_t>(symbols.size());
  nodes_.resize(size);
  for (int32_t i = 0; i < size; ++i) nodes_[i] = {{symbols[i], 1}, i - 1, Merges::kNoRank, 0};
  for (int32_t i = 0; i + 1 < size; ++i) consider_pair(i);

  while (!queue_.empty()) {
    std::ranges::pop_heap(queue_, std::greater<>{});
    const uint64_t rank = queue_.back() >> 32;
    const auto at = static_cast<int32_t>(queue_.back() & UINT32_MAX);
    queue_.pop_back();
    Node& left = nodes_[at];
    if (left.rank != rank) continue;  // an earlier merge took one of the pair
    Node& right = nodes_[at + left.token.symbols];
    left.token = {left.merged, left.token.symbols + right.token.symbols};
    left.rank = right.rank = Merges::kNoRank;
    if (left.previous >= 0) consider_pair(left.previous);
    if (const int32_t next = at + left.token.symbols; next < size) {
      nodes_[next].previous = at;
      consider_pair(at);
    }
  }
}

void Merger::consider_pair(int32_t left) {
  Node& node = nodes_[left];
  const Merges::Rule& rule =
      merges_.find(node.token.id, nodes_[left + node.token.symbols].token.id);
  node.rank = rule.rank;
  node.merged = rule.merged;
  if (rule.rank == Merges::kNoRank) return;
  queue_.push_back(uint64_t{rule.rank} << 32 | static_cast<uint32_t>(left));
  std::ranges::push_heap(queue_, std::greater<>{});
}

}  // namespace hs
