#include "src/tokenizer/merges.h"

#include <functional>
#include <queue>
#include <utility>

namespace hs {
namespace {

constexpr int32_t kGone = -1;

uint64_t key_of(int32_t left, int32_t right) {
  return uint64_t{static_cast<uint32_t>(left)} << 32 | static_cast<uint32_t>(right);
}

}  // namespace

void Merges::add(int32_t left, int32_t right, int32_t merged) {
  rules_[key_of(left, right)] = {added_++, merged};
}

const Merges::Rule* Merges::find(int32_t left, int32_t right) const {
  const auto found = rules_.find(key_of(left, right));
  return found != rules_.end() ? &found->second : nullptr;
}

void Merges::apply(std::vector<int32_t>& ids) const {
  struct Neighbours {
    int64_t previous;
    int64_t next;
  };
  const int64_t size = std::ssize(ids);
  std::vector<Neighbours> links(size);
  for (int64_t i = 0; i < size; ++i) links[i] = {i - 1, i + 1};
  const auto rule_at = [&](int64_t i) {
    return i >= 0 && links[i].next < size ? find(ids[i], ids[links[i].next]) : nullptr;
  };

  using Candidate = std::pair<int64_t, int64_t>;  // rank, position
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> queue;
  const auto consider = [&](int64_t i) {
    if (const Rule* rule = rule_at(i)) queue.emplace(rule->rank, i);
  };
  for (int64_t i = 0; i < size; ++i) consider(i);

  while (!queue.empty()) {
    const auto [rank, i] = queue.top();
    queue.pop();
    const Rule* rule = rule_at(i);
    if (!rule || rule->rank != rank) continue;  // an earlier merge took one of the pair
    ids[i] = rule->merged;
    ids[links[i].next] = kGone;
    links[i].next = links[links[i].next].next;
    if (links[i].next < size) links[links[i].next].previous = i;
    consider(links[i].previous);
    consider(i);
  }
  std::erase(ids, kGone);
}

}  // namespace hs
