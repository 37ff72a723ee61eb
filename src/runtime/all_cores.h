#pragma once

#include <cstdint>
#include <functional>

namespace hs {

/// Calls `work` with each index below `count`, on all the cores that the process may use. Of what
/// the calls throw, that of the lowest index is thrown once all have ended.
void on_all_cores(int64_t count, const std::function<void(int64_t)>& work);

/// Copies `bytes` from `offset` of some source on. Any thread may call it.
using PartReader = std::function<void(int64_t offset, int64_t bytes, void* to)>;

void read_on_all_cores(void* to, int64_t bytes, const PartReader& read);

}  // namespace hs
