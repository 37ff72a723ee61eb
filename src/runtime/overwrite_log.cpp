#include "src/runtime/overwrite_log.h"

namespace hs {

std::shared_ptr<void> OverwriteLog::watch() {
  std::shared_ptr<Writes> writes = writes_.lock();
  if (!writes) writes_ = writes = std::make_shared<Writes>();
  return writes;
}

OverwriteLog::Writes::const_iterator OverwriteLog::first_reaching(const Writes& writes,
                                                                  uintptr_t address) {
  const auto after = writes.lower_bound({address, address});
  return after != writes.begin() && std::prev(after)->first.end > address ? std::prev(after)
                                                                          : after;
}

void OverwriteLog::note(ByteRange range) {
  const std::shared_ptr<Writes> writes = writes_.lock();
  if (!writes || range.begin == range.end) return;
  forget(range);
  writes->emplace(range, ++clock_);
}

void OverwriteLog::forget(ByteRange range) {
  const std::shared_ptr<Writes> writes = writes_.lock();
  if (!writes) return;
  auto write = first_reaching(*writes, range.begin);
  while (write != writes->end() && write->first.overlaps(range)) {
    const auto [old, time] = *write;
    write = writes->erase(write);
    if (old.begin < range.begin) writes->emplace(ByteRange{old.begin, range.begin}, time);
    if (old.end > range.end) writes->emplace(ByteRange{range.end, old.end}, time);
  }
}

bool OverwriteLog::was_overwritten(ByteRange range, int64_t after, int64_t until) const {
  const std::shared_ptr<Writes> writes = writes_.lock();
  if (!writes) return false;
  for (auto write = first_reaching(*writes, range.begin);
       write != writes->end() && write->first.overlaps(range); ++write) {
    if (write->second > after && write->second <= until) return true;
  }
  return false;
}

}  // namespace hs
