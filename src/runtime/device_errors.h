#pragma once

#include "src/runtime/backend.h"

namespace hs {

/// What only a kernel can find wrong, since the values are on the device.
enum class DeviceCheck : uint8_t { embedding_id, target, gather_index, length, recomputation };

/// A word for each check, in memory that the host reads without waiting. Unlike a device assert,
/// a failed check leaves the context usable.
class DeviceErrors {
 public:
  explicit DeviceErrors(Backend& backend);

  kernels::BadIndex* word(DeviceCheck check) const;
  /// Throws InputError for what a finished kernel has reported.
  void raise() const;

 private:
  Memory words_;
};

}  // namespace hs
