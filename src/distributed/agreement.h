// How the ranks' hosts agree. Each function waits for every rank to call it.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "halfstep/ranks.h"

namespace hs {

/// Every rank's value, in order.
std::vector<int64_t> all_gather(const Ranks& ranks, int64_t value);

/// The `text` of rank `root`.
std::string broadcast(const Ranks& ranks, int64_t root, std::string text);

bool on_any_rank(const Ranks& ranks, bool condition);

/// Throws InputError on all ranks unless they have the same `value` of `what`.
void require_same(const Ranks& ranks, int64_t value, const std::string& what);

/// Calls `work`, which must not wait for other ranks. If it throws on any, it throws the same on
/// all, so that none is left waiting.
void run_collectively(const Ranks& ranks, const std::function<void()>& work);

/// The mark of an error that every rank has thrown.
struct CollectiveError {};

/// Whether every rank has this error, and so they can still act as one. It does not wait.
inline bool is_collective(const Ranks& ranks, const std::exception& error) {
  return ranks.count() == 1 || dynamic_cast<const CollectiveError*>(&error) != nullptr;
}

}  // namespace hs
