#pragma once

#include <cstdint>
#include <unordered_map>
#include <vector>

namespace hs {

/// The rules of byte-pair encoding.
class Merges {
 public:
  /// A rule added earlier is applied earlier.
  void add(int32_t left, int32_t right, int32_t merged);
  bool empty() const { return rules_.empty(); }

  /// Merges neighbours, the leftmost first among equals, until no rule fits. It takes n log n,
  /// since a word can be a megabyte of one character.
  void apply(std::vector<int32_t>& ids) const;

 private:
  struct Rule {
    int64_t rank;
    int32_t merged;
  };

  const Rule* find(int32_t left, int32_t right) const;

  std::unordered_map<uint64_t, Rule> rules_;
  int64_t added_ = 0;
};

}  // namespace hs
