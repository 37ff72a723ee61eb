#include "src/runtime/host_link.h"

#include <array>
#include <atomic>

#include "src/base/require.h"

namespace hs {
namespace {

constexpr int kChecks = static_cast<int>(DeviceCheck::recomputation) + 1;

std::string message_for(DeviceCheck check, const kernels::BadIndex& bad) {
  if (check == DeviceCheck::recomputation) {
    return "recompute: the second run gave other values than the first; capture by value all that "
           "the work reads";
  }
  constexpr std::array kSubjects{"embedding: id ", "cross_entropy: target ", "gather: index ",
                                 "attention: length ", "attention: page "};
  return concatenate(kSubjects[static_cast<size_t>(check)], bad.index,
                     " is outside the range 0 to ", bad.largest_valid);
}

}  // namespace

DeviceErrors::DeviceErrors(Backend& backend)
    : words_(backend.allocate_mapped(kChecks * sizeof(kernels::BadIndex))) {}

kernels::BadIndex* DeviceErrors::word(DeviceCheck check) const {
  return reinterpret_cast<kernels::BadIndex*>(words_.get()) + static_cast<int>(check);
}

void DeviceErrors::raise() const {
  for (int i = 0; i < kChecks; ++i) {
    const auto check = static_cast<DeviceCheck>(i);
    const std::atomic_ref report{*word(check)};
    const kernels::BadIndex bad = report.load();
    if (bad.index >= 0 && bad.index <= bad.largest_valid) continue;
    report.store({});
    throw InputError{message_for(check, bad)};
  }
}

}  // namespace hs
